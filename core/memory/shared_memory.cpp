// All of a process's shared memory lies in one sparse memfd, so that it takes one descriptor. Parts
// are never used twice: freeing one punches a hole. Others open the file through /proc.
#include "core/memory/shared_memory.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <mutex>
#include <thread>

#include "core/base/descriptor.hpp"
#include "core/base/file_limit.hpp"
#include "core/base/identity.hpp"
#include "core/base/log.hpp"
#include "weft/shared_memory.hpp"

namespace weft {
namespace {

constexpr std::size_t shared_line = 64;
constexpr std::size_t most_shared_bytes = std::size_t{1} << 48;

/// A quarter of the kernel's default vm.max_map_count. The rest is the program's.
constexpr unsigned most_foreign_mappings = 16384;
std::atomic<unsigned> foreign_mappings{0};

std::size_t round_up_to(std::size_t size, std::size_t unit) {
  return (size + unit - 1) / unit * unit;
}

/// The lock has a line of its own, after the data.
std::size_t mapped_size(std::size_t size) {
  return round_up_to(round_up_to(size, shared_line) + shared_line, ::getpagesize());
}

std::uint64_t inode_of(const Descriptor& file) {
  struct stat status {};
  return file && ::fstat(file.get(), &status) == 0 ? status.st_ino : 0;
}

/// 0 without the shm lane.
std::uint64_t sharing_node() {
  static const std::uint64_t node =
      process_settings() && process_settings()->lanes.shm ? node_identity(*process_settings()) : 0;
  return node;
}

class SharedFile {
 public:
  /// Never destroyed: memory may be freed while the process exits.
  static SharedFile& get() {
    static auto& file = *new SharedFile;
    return file;
  }

  std::uint64_t inode() const { return inode_; }

  Result<SharedMemory::Handle> add(std::size_t size) {
    const std::lock_guard lock(mutex_);
    if (process_ != ::getpid()) {
      file_ = Descriptor(::memfd_create("weft-shared", MFD_CLOEXEC));
      if (!file_) return fail_errno(errno, "cannot create shared memory with memfd_create");
      process_ = ::getpid();
      inode_ = inode_of(file_);
      end_ = 0;
    }
    const std::uint64_t end = end_ + mapped_size(size);
    if (auto fits = check_file_limit(end, "shared memory"); !fits) return fail(fits);
    if (::ftruncate(file_.get(), static_cast<off_t>(end)) != 0) {
      return fail_errno(errno, "cannot extend shared memory");
    }
    return SharedMemory::Handle{sharing_node(),
                                inode_,
                                std::exchange(end_, end),
                                size,
                                static_cast<std::uint32_t>(process_),
                                file_.get()};
  }

 private:
  std::mutex mutex_;
  Descriptor file_;
  pid_t process_ = 0;
  std::atomic<std::uint64_t> inode_{0};
  std::uint64_t end_ = 0;
};

}  // namespace

bool memory::is_own_shared_file(std::uint64_t inode) {
  return inode != 0 && inode == SharedFile::get().inode();
}

Result<SharedMemory> SharedMemory::allocate(std::size_t size, std::size_t alignment) {
  if (alignment != 0 && !std::has_single_bit(alignment)) {
    return fail(Status::invalid_argument, "an alignment of {} is no power of two", alignment);
  }
  if (std::max(size, alignment) > most_shared_bytes) {
    return fail(Status::no_resources, "no process can map {} bytes", std::max(size, alignment));
  }
  SharedMemory memory;
  memory.handle_.size = size;
  if (auto placed = memory.place(-1, alignment); !placed) return fail(placed);
  if (sharing_node() == 0) return memory;

  // The private mapping has shown that the host has this much memory, which a memfd never checks.
  const Result<Handle> part = SharedFile::get().add(size);
  if (!part) {
    fall_back("shared_memory",
              "other processes reach this one's windows more slowly, since its "
              "memory cannot be shared: " +
                  part.error().message);
    return memory;
  }
  if (::mmap(memory.data_, mapped_size(size), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
             part->descriptor, static_cast<off_t>(part->offset)) == MAP_FAILED) {
    return fail_errno(errno, "cannot map shared memory");
  }
  memory.handle_ = *part;
  memory.kind_ = Kind::own;
  return memory;
}

bool SharedMemory::is_near(const Handle& handle) {
  return handle.node != 0 && handle.node == sharing_node();
}

Result<SharedMemory> SharedMemory::map(const Handle& handle) {
  if (!is_near(handle)) return fail(Status::unreachable, "the memory is not shared on this node");
  if (foreign_mappings >= most_foreign_mappings) {
    return fail(Status::no_resources,
                "this process has mapped {} windows of others already; use fewer windows",
                most_foreign_mappings);
  }
  const std::string path = fmt::format("/proc/{}/fd/{}", handle.process, handle.descriptor);
  // In another PID namespace the path names some other file, which must not even be opened.
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0) return fail_errno(errno, "cannot find " + path);
  if (status.st_ino != handle.file || handle.size > most_shared_bytes ||
      handle.offset > static_cast<std::uint64_t>(status.st_size) ||
      mapped_size(handle.size) > status.st_size - handle.offset) {
    return fail(Status::not_found, "{} is not the file that holds the memory", path);
  }
  const Descriptor file(::open(path.c_str(), O_RDWR | O_CLOEXEC));
  if (inode_of(file) != handle.file) return fail_errno(errno, "cannot open " + path);
  SharedMemory memory;
  memory.handle_ = handle;
  if (auto placed = memory.place(file.get(), 0); !placed) return fail(placed);
  memory.kind_ = Kind::foreign;
  ++foreign_mappings;
  return memory;
}

Result<> SharedMemory::place(int descriptor, std::size_t alignment) {
  const std::size_t size = mapped_size(handle_.size);
  const std::size_t spare = alignment > static_cast<std::size_t>(::getpagesize()) ? alignment : 0;
  void* const start = ::mmap(nullptr, size + spare, PROT_READ | PROT_WRITE,
                             descriptor < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, descriptor,
                             static_cast<off_t>(handle_.offset));
  if (start == MAP_FAILED) {
    return fail_errno(errno, fmt::format("cannot map {} bytes (see `ulimit -v` and "
                                         "vm.max_map_count)",
                                         handle_.size));
  }
  const std::size_t lead = spare == 0 ? 0 : -reinterpret_cast<std::uintptr_t>(start) % spare;
  data_ = static_cast<std::byte*>(start) + lead;
  if (lead != 0) ::munmap(start, lead);
  if (lead != spare) ::munmap(data_ + size, spare - lead);
  holder_ =
      reinterpret_cast<std::atomic<std::uint32_t>*>(data_ + round_up_to(handle_.size, shared_line));
  process_ = ::getpid();
  return {};
}

SharedMemory::SharedMemory(SharedMemory&& other) noexcept { *this = std::move(other); }

SharedMemory& SharedMemory::operator=(SharedMemory&& other) noexcept {
  std::swap(data_, other.data_);
  std::swap(holder_, other.holder_);
  std::swap(process_, other.process_);
  std::swap(kind_, other.kind_);
  std::swap(handle_, other.handle_);
  return *this;
}

SharedMemory::~SharedMemory() {
  if (data_ == nullptr) return;
  const std::size_t size = mapped_size(handle_.size);
  ::munmap(data_, size);
  if (kind_ == Kind::foreign) --foreign_mappings;
  // A forked child must leave its parent's pages alone.
  if (kind_ == Kind::own && process_ == static_cast<std::uint32_t>(::getpid())) {
    ::fallocate(handle_.descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                static_cast<off_t>(handle_.offset), static_cast<off_t>(size));
  }
}

void SharedMemory::await_lock() {
  constexpr unsigned spins_per_yield = 256;
  for (unsigned spin = 1;; ++spin) {
    std::uint32_t holder = holder_->load(std::memory_order_relaxed);
    const bool yields = spin % spins_per_yield == 0;
    if ((holder == 0 || (yields && has_ended(holder))) &&
        holder_->compare_exchange_weak(holder, process_, std::memory_order_acquire)) {
      return;
    }
    if (yields) std::this_thread::yield();
  }
}

}  // namespace weft
