// A PMIx client through the standard's stable ABI, loaded only when a launcher asks for it.
#include <dlfcn.h>
#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "tools/weft/doctor/launcher.hpp"

namespace weft::tool::doctor {
namespace {

struct PmixProcess {
  std::array<char, 256> name_space{};
  std::uint32_t rank = 0;
};

struct PmixValue {
  std::uint16_t type = 0;
  union {
    std::array<std::uint64_t, 3> room{};
    char* text;
    std::uint32_t number;
  };
};

constexpr std::uint16_t pmix_string = 3;
constexpr std::uint16_t pmix_uint32 = 14;
constexpr std::uint8_t pmix_global_scope = 3;
constexpr std::uint32_t pmix_any_rank = UINT32_MAX - 1;

/// The system's library, or else the one beside the launcher's daemon.
void* load_pmix() {
  if (void* library = ::dlopen("libpmix.so.2", RTLD_NOW | RTLD_GLOBAL)) return library;
  std::array<char, 4096> daemon{};
  const std::string link = fmt::format("/proc/{}/exe", ::getppid());
  if (::readlink(link.c_str(), daemon.data(), daemon.size() - 1) < 0) return nullptr;
  const std::string_view path = daemon.data();
  return ::dlopen(fmt::format("{}/../lib/libpmix.so.2", path.substr(0, path.rfind('/'))).c_str(),
                  RTLD_NOW | RTLD_GLOBAL);
}

class PmixLauncher : public Launcher {
 public:
  ~PmixLauncher() override {
    if (started_) (void)call("PMIx_Finalize", nullptr, none);
  }

  Result<> start() {
    if (library_ == nullptr) {
      return tl::unexpected(Error{Status::not_found, "libpmix.so.2 cannot be loaded"});
    }
    // The one data store that every pair of client and server releases has in common.
    ::setenv("PMIX_MCA_gds", "hash", 1);
    if (auto started = call("PMIx_Init", &self_, nullptr, none); !started) return started;
    started_ = true;
    rank_ = self_.rank;
    return get(pmix_any_rank, "pmix.job.size", pmix_uint32).map([&](const PmixValue& value) {
      size_ = value.number;
    });
  }

  Result<> publish(const std::string& topic, const std::string& text) override {
    std::string digits = 'x' + to_hexadecimal(text);
    PmixValue value{.type = pmix_string};
    value.text = digits.data();
    return call("PMIx_Put", pmix_global_scope, key(topic).c_str(), &value)
        .and_then([&] { return call("PMIx_Commit"); })
        .and_then([&] { return call("PMIx_Fence", nullptr, none, nullptr, none); });
  }

  Result<std::string> read(const std::string& topic, std::size_t rank) override {
    return get(rank, key(topic), pmix_string).map([](const PmixValue& value) {
      std::string text = from_hexadecimal(value.text + 1);
      std::free(value.text);
      return text;
    });
  }

 private:
  static constexpr std::size_t none = 0;

  static std::string key(const std::string& topic) { return "weft." + topic; }

  template <typename... Arguments>
  Result<> call(const char* name, Arguments... arguments) const {
    const auto function = reinterpret_cast<int (*)(Arguments...)>(::dlsym(library_, name));
    const int status = function != nullptr ? function(arguments...) : -1;
    if (status == 0) return {};
    return tl::unexpected(
        Error{Status::protocol_error, fmt::format("{} failed with status {}", name, status)});
  }

  Result<PmixValue> get(std::uint32_t rank, const std::string& key, std::uint16_t type) const {
    const PmixProcess owner{self_.name_space, rank};
    PmixValue* allocated = nullptr;
    const Result<> found = call("PMIx_Get", &owner, key.c_str(), nullptr, none, &allocated);
    if (!found) return tl::unexpected(found.error());
    const PmixValue value = *allocated;
    std::free(allocated);
    if (value.type == type) return value;
    return tl::unexpected(Error{Status::protocol_error, "PMIx gave another type for " + key});
  }

  void* library_ = load_pmix();  // Never unloaded: it has a thread.
  PmixProcess self_;
  bool started_ = false;
};

}  // namespace

Result<std::unique_ptr<Launcher>> connect_to_pmix() {
  auto launcher = std::make_unique<PmixLauncher>();
  return launcher->start().map([&]() -> std::unique_ptr<Launcher> { return std::move(launcher); });
}

}  // namespace weft::tool::doctor
