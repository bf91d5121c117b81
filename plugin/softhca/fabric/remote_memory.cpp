#include "plugin/softhca/fabric/remote_memory.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "plugin/softhca/fabric/fabric.hpp"

namespace weft::soft {
namespace {

enum class Reach : std::uint8_t { unknown, direct, through_mailbox };
std::array<Reach, max_processes> reach_of_process;

/// A pid means another process, or none, in another namespace; the cookie tells.
Reach probe_reach(const Process& target) {
  if (!fabric().configuration.process_vm) return Reach::through_mailbox;
  std::uint64_t cookie = 0;
  const iovec local{&cookie, sizeof cookie};
  const iovec remote{reinterpret_cast<void*>(target.cookie_address), sizeof cookie};
  const bool read = process_vm_readv(target.pid, &local, 1, &remote, 1, 0) == sizeof cookie;
  return read && cookie == target.cookie ? Reach::direct : Reach::through_mailbox;
}

ssize_t copy_directly(pid_t pid, Direction direction, const Segments& local,
                      const Segments& remote) {
  const std::span<const iovec> far = remote.parts();
  if (direction == Direction::read) {
    return process_vm_readv(pid, local.parts().data(), local.parts().size(), far.data(), far.size(),
                            0);
  }
  // Programs written for real devices poll a buffer's last byte, so that one goes last.
  Segments near = local.slice(0, local.length() - 1);
  const iovec& last = local.parts().back();
  near.add(static_cast<std::byte*>(last.iov_base) + last.iov_len - 1, 1);
  return process_vm_writev(pid, near.parts().data(), near.parts().size(), far.data(), far.size(),
                           0);
}

bool await_mailbox(const Process& target) {
  Mailbox& mailbox = *target.mailbox;
  for (std::uint32_t served; (served = mailbox.served) != mailbox.requested;) {
    if (!target.alive()) return false;
    wait_while(mailbox.served, served, now() + 10 * millisecond);
    if (mailbox.served == served) wake(mailbox.requested);
  }
  announce_acquire(&mailbox);
  return true;
}

Transfer post_to_mailbox(Process& target, Direction direction, const Segments& local,
                         std::uint64_t address) {
  Mailbox& mailbox = *target.mailbox;
  // A killed requester may have left a request behind, even without ringing.
  if (!await_mailbox(target)) return Transfer::target_gone;
  mailbox.write = direction == Direction::write;
  mailbox.address = address;
  mailbox.length = local.length();
  if (mailbox.write) local.gather(mailbox.data.data());
  announce_release(&mailbox);
  increment_and_wake(mailbox.requested);
  if (!await_mailbox(target)) return Transfer::target_gone;
  if (mailbox.faulted) return Transfer::unmapped;
  if (!mailbox.write) local.scatter(mailbox.data.data(), 0, local.length());
  return Transfer::done;
}

Transfer copy_through_mailbox(Process& target, Direction direction, const Segments& local,
                              const Segments& remote) {
  std::size_t offset = 0;
  for (const iovec& part : remote.parts()) {
    for (std::size_t done = 0; done < part.iov_len;) {
      const std::size_t length = std::min(part.iov_len - done, target.mailbox->data.size());
      const Transfer result =
          post_to_mailbox(target, direction, local.slice(offset, length),
                          reinterpret_cast<std::uint64_t>(part.iov_base) + done);
      if (result != Transfer::done) return result;
      done += length;
      offset += length;
    }
  }
  return Transfer::done;
}

void serve_request(Mailbox& mailbox) {
  auto* memory = reinterpret_cast<std::byte*>(mailbox.address);
  const std::size_t lead = mailbox.address % getpagesize();
  mailbox.faulted = msync(memory - lead, lead + mailbox.length, MS_ASYNC) != 0;
  if (mailbox.faulted) return;
  if (!mailbox.write) {
    std::memcpy(mailbox.data.data(), memory, mailbox.length);
    return;
  }
  const std::size_t last = mailbox.length - 1;
  std::memcpy(memory, mailbox.data.data(), last);
  std::atomic_thread_fence(std::memory_order_release);
  memory[last] = mailbox.data[last];
}

}  // namespace

Segments Segments::slice(std::size_t offset, std::size_t length) const {
  Segments result;
  for (const iovec& part : parts()) {
    const std::size_t skipped = std::min(offset, part.iov_len);
    offset -= skipped;
    result.add(static_cast<std::byte*>(part.iov_base) + skipped,
               std::min(part.iov_len - skipped, length - result.length()));
  }
  return result;
}

void Segments::gather(std::byte* destination) const {
  for (const iovec& part : parts()) {
    std::memcpy(destination, part.iov_base, part.iov_len);
    destination += part.iov_len;
  }
}

void Segments::scatter(const std::byte* source, std::size_t offset, std::size_t length) const {
  const Segments window = slice(offset, length);
  for (const iovec& part : window.parts()) {
    std::memcpy(part.iov_base, source, part.iov_len);
    source += part.iov_len;
  }
}

Transfer transfer(Process& target, Direction direction, const Segments& local,
                  const Segments& remote) {
  if (local.length() == 0) return Transfer::done;
  Reach& reach = reach_of_process[target.index];
  if (reach == Reach::unknown) reach = probe_reach(target);
  if (reach == Reach::direct) {
    const ssize_t copied = copy_directly(target.pid, direction, local, remote);
    if (copied == static_cast<ssize_t>(local.length())) return Transfer::done;
    if (copied >= 0 || errno == EFAULT) {
      return target.alive() ? Transfer::unmapped : Transfer::target_gone;
    }
    reach = Reach::through_mailbox;
  }
  return copy_through_mailbox(target, direction, local, remote);
}

void serve_mailbox(Process& self) {
  Mailbox& mailbox = *self.mailbox;
  for (;;) {
    const std::uint32_t served = mailbox.served;
    if (mailbox.requested == served) {
      wait_while(mailbox.requested, served, forever);
      continue;
    }
    announce_acquire(&mailbox);
    serve_request(mailbox);
    announce_release(&mailbox);
    increment_and_wake(mailbox.served);
  }
}

}  // namespace weft::soft
