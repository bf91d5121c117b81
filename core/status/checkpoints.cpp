#include "core/status/checkpoints.hpp"

#include <algorithm>
#include <map>
#include <thread>

#include "core/base/background_thread.hpp"
#include "core/base/identity.hpp"
#include "core/base/log.hpp"
#include "core/status/local_socket.hpp"

namespace weft::status {
namespace {

constexpr Duration first_checkpoint = std::chrono::milliseconds(500);
constexpr Duration checkpoint_period = std::chrono::seconds(2);
/// The largest job in which every rank writes its own.
constexpr std::uint32_t most_own_files = 64;
constexpr std::size_t most_peers = 256;

/// A node's one file.
class NodeFile {
 public:
  ~NodeFile() {
    if (server_) ::unlink(fmt::format("{}/{}", process_settings()->stats, name_).c_str());
  }

  /// Gives a record to whoever writes the file, and becomes that if nobody does.
  bool add(const std::string& record) {
    const Settings& settings = *process_settings();
    const std::string socket = fmt::format("weft-statistics-{:x}-{:x}-{:x}", job_identity(),
                                           node_identity(settings), stable_hash(settings.stats));
    if (!server_) {
      server_ =
          LocalServer::open(socket, [this](const Descriptor& client, const std::string& theirs) {
            keep(theirs);
            send_all(client, "kept");
          }).value_or(nullptr);
    }
    if (server_) keep(record);
    return server_ || LocalRequest(socket, record).wait(Clock::now() + checkpoint_period / 2) ==
                          LocalRequest::State::answered;
  }

  void write() {
    if (!server_) return;
    std::string text;
    {
      const std::lock_guard lock(mutex_);
      for (const auto& [id, line] : lines_) text += line;
    }
    const Result<> written = replace_statistics_file(text, process_settings()->stats, name_);
    if (!written) warn_once("statistics", written.error().message);
  }

 private:
  void keep(const std::string& record) {
    const std::size_t id_end = record.find('\n');
    const std::lock_guard lock(mutex_);
    if (record.ends_with("}\n")) lines_[record.substr(0, id_end)] = record.substr(id_end + 1);
  }

  std::string name_ = fmt::format("node-{:016x}.jsonl", random_id());
  std::mutex mutex_;
  std::map<std::string, std::string> lines_;
  std::unique_ptr<LocalServer> server_;
};

class Writer {
 public:
  /// Never destroyed: its thread runs until the process ends.
  static Writer& get() {
    static auto* const only = new Writer;
    return *only;
  }

  void add(const std::function<OpenStatistics()>& read) {
    const std::lock_guard lock(mutex_);
    readers_.push_back(&read);
    if (!node_file_ && job_size() > most_own_files) node_file_ = std::make_unique<NodeFile>();
    if (std::exchange(process_, ::getpid()) == ::getpid()) return;
    const auto started = start_background_thread(
        "weft-statistics", [](void*) -> void* { get().run(); }, nullptr);
    if (!started)
      fall_back("checkpoint",
                "a job that is killed will leave no statistics: " + started.error().message);
  }

  void remove(const std::function<OpenStatistics()>& read) {
    const std::lock_guard lock(mutex_);
    std::erase(readers_, &read);
    if (readers_.empty()) node_file_.reset();
  }

 private:
  [[noreturn]] void run() {
    for (Duration pause = first_checkpoint;; pause = checkpoint_period) {
      std::this_thread::sleep_for(pause);
      try {
        write();
      } catch (const std::exception& error) {
        warn_once("statistics", error.what());
      }
    }
  }

  void write() {
    const std::lock_guard lock(mutex_);
    if (readers_.empty()) return;
    std::vector<OpenStatistics> open;
    for (const auto* read : readers_) {
      std::vector<PeerStatistics>& peers = open.emplace_back((*read)()).statistics.peers;
      if (peers.size() <= most_peers) continue;
      std::ranges::nth_element(peers, peers.begin() + most_peers, std::greater(),
                               [](const PeerStatistics& peer) {
                                 return std::tuple(peer.failed, peer.waited_us, peer.sent.bytes);
                               });
      peers.resize(most_peers);
    }
    checkpoint_statistics(
        open, [&](const std::string& record) { return node_file_ && node_file_->add(record); });
    if (node_file_) node_file_->write();
  }

  std::mutex mutex_;
  pid_t process_ = 0;  ///< That has the thread.
  std::vector<const std::function<OpenStatistics()>*> readers_;
  std::unique_ptr<NodeFile> node_file_;
};

}  // namespace

bool Checkpoint::is_wanted() {
  const std::string& folder = process_settings()->stats;
  return !folder.empty() && !is_temporary_folder(folder);
}

Checkpoint::Checkpoint(std::function<OpenStatistics()> read) : read_(std::move(read)) {
  Writer::get().add(read_);
}

Checkpoint::~Checkpoint() { Writer::get().remove(read_); }

}  // namespace weft::status
