#include <vector>

#include "plugin/ompi/coll/messenger.hpp"

namespace weft::ompi {
namespace {

class PmlMessenger final : public CommunicatorMessenger {
 public:
  PmlMessenger(MPI_Comm communicator, int tag) : CommunicatorMessenger(communicator, tag) {}

  void send(std::uint32_t member, std::span<const std::byte> bytes) override;
  void receive(std::uint32_t member, std::span<std::byte> bytes) override;
  Outcome test() override;
  void abandon() override;
  void progress() override { weft_host_progress(); }
  int error() override { return error_; }

 private:
  struct Operation {
    MPI_Request request;
    std::uint32_t member;
    std::optional<std::size_t> expected;  ///< For a receive.
  };

  void note(int code, const Operation& operation);
  void fail(int code, std::uint32_t member);

  std::vector<Operation> operations_;
  Outcome outcome_;
  int error_ = MPI_SUCCESS;
};

void PmlMessenger::send(std::uint32_t member, std::span<const std::byte> bytes) {
  MPI_Request request = MPI_REQUEST_NULL;
  const int code = weft_host_start_send(bytes.data(), bytes.size(), static_cast<int>(member), tag_,
                                        communicator_, &request);
  note(code, {request, member, std::nullopt});
}

void PmlMessenger::receive(std::uint32_t member, std::span<std::byte> bytes) {
  MPI_Request request = MPI_REQUEST_NULL;
  const int code = weft_host_start_receive(bytes.data(), bytes.size(), static_cast<int>(member),
                                           tag_, communicator_, &request);
  note(code, {request, member, bytes.size()});
}

void PmlMessenger::note(int code, const Operation& operation) {
  code == MPI_SUCCESS ? operations_.push_back(operation) : fail(code, operation.member);
}

void PmlMessenger::fail(int code, std::uint32_t member) {
  if (outcome_.status != Status::ok) return;
  outcome_ = {code == MPI_ERR_TRUNCATE ? Status::truncated : Status::peer_failed, member};
  if (code != MPI_ERR_TRUNCATE) error_ = code;
}

Messenger::Outcome PmlMessenger::test() {
  std::erase_if(operations_, [&](const Operation& operation) {
    if (!weft_host_is_complete(operation.request)) return false;
    const MPI_Status& status = *weft_host_status_of(operation.request);
    if (status.MPI_ERROR != MPI_SUCCESS) {
      fail(status.MPI_ERROR, operation.member);
    } else if (operation.expected && *operation.expected != status._ucount) {
      fail(MPI_ERR_TRUNCATE, operation.member);
    }
    weft_host_free_any_request(operation.request);
    return true;
  });
  return outcome_.status == Status::ok && !operations_.empty() ? Outcome{Status::again} : outcome_;
}

void PmlMessenger::abandon() {
  for (const Operation& operation : operations_) {
    if (operation.expected) weft_host_cancel_any_request(operation.request);
    weft_host_free_any_request(operation.request);
  }
  operations_.clear();
}

}  // namespace

std::unique_ptr<CommunicatorMessenger> make_pml_messenger(MPI_Comm communicator, int tag) {
  return std::make_unique<PmlMessenger>(communicator, tag);
}

}  // namespace weft::ompi
