// The PMI-1 wire protocol: lines of key=value words over a socket.
#include <fmt/core.h>
#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <utility>

#include "tools/weft/doctor/launcher.hpp"

namespace weft::tool::doctor {
namespace {

/// Bytes to a value. In hexadecimal that is well within every server's limit.
constexpr std::size_t pmi_piece_size = 120;

long number_in_variable(const char* name) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::strtol(text, nullptr, 10) : 0;
}

std::string pmi_field(const std::string& line, std::string_view key) {
  const std::size_t found = line.find(fmt::format(" {}=", key));
  if (found == std::string::npos) return {};
  const std::size_t start = found + key.size() + 2;
  return line.substr(start, line.find(' ', start) - start);
}

/// A socket that is connected to "host:port", or -1.
int connect_to_pmi_port(const std::string& place) {
  const std::size_t colon = place.rfind(':');
  const addrinfo wanted{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (::getaddrinfo(place.substr(0, colon).c_str(), place.substr(colon + 1).c_str(), &wanted,
                    &found) != 0)
    return -1;
  int connected = -1;
  for (const addrinfo* each = found; each != nullptr && connected < 0; each = each->ai_next) {
    connected = ::socket(each->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (::connect(connected, each->ai_addr, each->ai_addrlen) != 0)
      ::close(std::exchange(connected, -1));
  }
  ::freeaddrinfo(found);
  return connected;
}

class PmiLauncher : public Launcher {
 public:
  ~PmiLauncher() override {
    if (!store_.empty()) (void)ask("cmd=finalize");
  }

  Result<> start() {
    return find_place()
        .and_then([&] { return ask("cmd=init pmi_version=1 pmi_subversion=1"); })
        .and_then([&](const std::string&) { return ask("cmd=get_my_kvsname"); })
        .map([&](const std::string& answer) { store_ = pmi_field(answer, "kvsname"); });
  }

  // A piece that is not full is the last. A value may not be empty, hence the x.
  Result<> publish(const std::string& topic, const std::string& text) override {
    for (std::size_t offset = 0; offset <= text.size(); offset += pmi_piece_size) {
      const auto stored = ask(fmt::format("cmd=put {} value=x{}", key(topic, rank_, offset),
                                          to_hexadecimal(text.substr(offset, pmi_piece_size))));
      if (!stored) return tl::unexpected(stored.error());
    }
    return ask("cmd=barrier_in").map([](const std::string&) {});
  }

  Result<std::string> read(const std::string& topic, std::size_t rank) override {
    std::string text;
    for (std::size_t offset = 0; offset == text.size(); offset += pmi_piece_size) {
      auto answer = ask("cmd=get " + key(topic, rank, offset));
      if (!answer) return answer;
      text += from_hexadecimal(pmi_field(*answer, "value").erase(0, 1));
    }
    return text;
  }

 private:
  // With Hydra's -pmi-port, the rank connects itself and is told its place, a line for each fact.
  Result<> find_place() {
    const char* port = std::getenv("PMI_PORT");
    if (std::getenv("PMI_FD") != nullptr || port == nullptr) {
      rank_ = number_in_variable("PMI_RANK");
      size_ = std::max(1L, number_in_variable("PMI_SIZE"));
      return {};
    }
    socket_ = connect_to_pmi_port(port);
    return ask(fmt::format("cmd=initack pmiid={}", number_in_variable("PMI_ID")), 4)
        .map([&](const std::string& answer) {
          rank_ = std::atol(pmi_field(answer, "rank").c_str());
          size_ = std::max(1L, std::atol(pmi_field(answer, "size").c_str()));
        });
  }

  std::string key(const std::string& topic, std::size_t rank, std::size_t offset) const {
    return fmt::format("kvsname={} key=weft-{}-{}-{}", store_, topic, rank, offset);
  }

  /// The lines of the answer, joined by spaces.
  Result<std::string> ask(const std::string& request, int lines = 1) const {
    const auto refused = [&](std::string_view why) {
      return tl::unexpected(
          Error{Status::protocol_error, fmt::format("the launcher's PMI service {} ({})", why,
                                                    request.substr(0, request.find(' ')))});
    };
    const std::string line = request + '\n';
    if (::send(socket_, line.data(), line.size(), MSG_NOSIGNAL) != std::ssize(line)) {
      return refused("is out of reach");
    }
    std::string answer;
    while (std::ranges::count(answer, '\n') < lines) {
      char block[512];
      const ssize_t count = ::recv(socket_, block, sizeof block, 0);
      if (count == 0 || (count < 0 && errno != EINTR)) return refused("hung up");
      if (count > 0) answer.append(block, count);
    }
    answer.pop_back();
    std::ranges::replace(answer, '\n', ' ');
    const std::string code = pmi_field(answer, "rc");
    if (!code.empty() && code != "0") return refused("refused a request");
    return answer;
  }

  int socket_ = static_cast<int>(number_in_variable("PMI_FD"));
  std::string store_;
};

}  // namespace

Result<std::unique_ptr<Launcher>> connect_to_pmi() {
  auto launcher = std::make_unique<PmiLauncher>();
  return launcher->start().map([&]() -> std::unique_ptr<Launcher> { return std::move(launcher); });
}

}  // namespace weft::tool::doctor
