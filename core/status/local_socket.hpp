#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "core/base/descriptor.hpp"
#include "core/base/service_thread.hpp"

// One request and its answer over an abstract Unix stream socket, between processes of one user.
// Each ends where its sender shuts the connection.
namespace weft::status {

/// Takes requests on the service thread, and refuses other users.
class LocalServer {
 public:
  using Handler = std::function<void(Descriptor client, const std::string& request)>;

  /// Status::in_use if another process has the name.
  static Result<std::unique_ptr<LocalServer>> open(const std::string& name, Handler handler);
  ~LocalServer();

 private:
  struct Client {
    Descriptor socket;
    std::string request;
    service::Watch watch;
  };

  LocalServer(Descriptor listener, Handler handler)
      : listener_(std::move(listener)), handler_(std::move(handler)) {}
  void accept();
  void read(std::list<Client>::iterator client);

  Descriptor listener_;
  Handler handler_;
  std::mutex mutex_;
  bool is_closing_ = false;
  std::list<Client> clients_;
  service::Watch watch_;
};

/// False unless the other side takes all of it within `patience`.
bool send_all(const Descriptor& socket, std::string_view text, Duration patience = {});

class LocalRequest {
 public:
  enum class State : std::uint8_t {
    waiting,
    answered,
    absent,   ///< Nobody listens, or the listener has gone without an answer.
    stopped,  ///< As by a debugger.
    refused,  ///< By another user's process.
    failed,
  };

  /// It never blocks, and sends another user's process nothing.
  LocalRequest(const std::string& name, std::string_view request);

  /// Reads what has come.
  State poll();
  const std::string& answer() const { return answer_; }
  /// Polls until it no longer waits, or until `deadline`.
  State wait(Time deadline);

 private:
  Descriptor socket_;
  bool is_foreign_ = false;
  State state_ = State::waiting;
  std::string answer_;
};

/// The rest of each listener's name that begins so.
std::vector<std::string> local_names_after(const std::string& prefix);

}  // namespace weft::status
