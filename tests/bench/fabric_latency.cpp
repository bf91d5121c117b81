// Tagged ping-pong latency and message rate between two processes, at the libfabric level, with
// the calls that MPI libraries make.
#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <list>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

constexpr const char* usage =
    "Usage: fabric_latency [-p PROVIDER] [-s BYTES] [-n MESSAGES] [-m latency|rate] [-t SECONDS]\n"
    "                      [-i IDLE_PEERS] [-d FOLDER [-r 0|1]]\n"
    "Without -d it forks its own peer. With -d, start it twice: the two meet through files in\n"
    "that empty, shared folder. Under an MPI launcher -r is the rank. It gives up after -t\n"
    "seconds. Idle peers are endpoints of rank 1 that have exchanged a message with rank 0.\n";

struct Options {
  std::string provider = "weft";
  std::size_t size = 8;
  std::size_t messages = 100'000;
  std::size_t idle_peers = 0;
  std::string only;
  unsigned seconds = 300;
  std::string folder;
  int rank = -1;
};

using Clock = std::chrono::steady_clock;
constexpr std::size_t window = 64;

void check(ssize_t code, const char* call) {
  if (code < 0)
    throw std::runtime_error(std::string(call) + ": " + fi_strerror(static_cast<int>(-code)));
}

/// One end of the exchange.
class Link {
 public:
  explicit Link(const Options& options) : buffer_((window + 1) * options.size + 1) {
    find_provider(options.provider);
    fi_av_attr vector_attributes{};
    fi_cq_attr queue_attributes{.size = 4 * window, .format = FI_CQ_FORMAT_TAGGED};
    check(fi_fabric(info_->fabric_attr, &fabric_, nullptr), "fi_fabric");
    check(fi_domain(fabric_, info_, &domain_, nullptr), "fi_domain");
    check(fi_av_open(domain_, &vector_attributes, &vector_, nullptr), "fi_av_open");
    check(fi_cq_open(domain_, &queue_attributes, &queue_, nullptr), "fi_cq_open");
    check(fi_endpoint(domain_, info_, &endpoint_, nullptr), "fi_endpoint");
    check(fi_ep_bind(endpoint_, &vector_->fid, 0), "fi_ep_bind");
    check(fi_ep_bind(endpoint_, &queue_->fid, FI_TRANSMIT | FI_RECV), "fi_ep_bind");
    check(fi_enable(endpoint_), "fi_enable");
    meet(options);
  }
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  ~Link() {
    for (fid* each : {&endpoint_->fid, &queue_->fid, &vector_->fid, &domain_->fid, &fabric_->fid}) {
      fi_close(each);
    }
    fi_freeinfo(info_);
  }

  /// From now on, talks to the endpoint that the other rank brings.
  void meet(const Options& options) {
    std::array<char, 256> name{};
    std::size_t size = name.size();
    check(fi_getname(&endpoint_->fid, name.data(), &size), "fi_getname");
    const std::string own = options.folder + "/address" + std::to_string(options.rank);
    const std::string other = options.folder + "/address" + std::to_string(1 - options.rank);
    if (!std::ofstream(own).write(name.data(), name.size()).flush()) {
      throw std::runtime_error("cannot write " + own);
    }
    while (!std::ifstream(other).read(name.data(), name.size())) usleep(200);
    unlink(other.c_str());
    check(fi_av_insert(vector_, name.data(), 1, &peer_, 0, nullptr) == 1 ? 0 : -FI_EINVAL,
          "fi_av_insert");
  }

  /// `slot` is below `window`, and not in use by another operation of the same direction.
  void send(std::size_t size, std::size_t slot = 0) {
    const char* bytes = &buffer_[window * size];
    if (size <= info_->tx_attr->inject_size) {
      repeat([&] { return fi_tinjectdata(endpoint_, bytes, size, 1, peer_, 0); });
      return;
    }
    repeat(
        [&] { return fi_tsenddata(endpoint_, bytes, size, nullptr, 1, peer_, 0, &sends_[slot]); });
    ++unfinished_;
  }

  void receive(std::size_t size, std::size_t slot = 0) {
    repeat([&] {
      return fi_trecv(endpoint_, &buffer_[slot * size], size, nullptr, peer_, 0, 0,
                      &receives_[slot]);
    });
    ++unfinished_;
  }

  /// Waits until no more than `allowed` operations are unfinished.
  void finish(long allowed = 0) {
    while (unfinished_ > allowed) poll();
  }

 private:
  void find_provider(const std::string& provider) {
    fi_info* hints = fi_allocinfo();
    hints->caps = FI_TAGGED | FI_DIRECTED_RECV;
    hints->mode = FI_CONTEXT | FI_CONTEXT2;
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->cq_data_size = 4;
    hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    hints->fabric_attr->prov_name = strdup(provider.c_str());
    const int code = fi_getinfo(FI_VERSION(1, 9), nullptr, nullptr, 0, hints, &info_);
    fi_freeinfo(hints);
    check(code, "fi_getinfo");
  }

  template <typename Call>
  void repeat(Call call) {
    ssize_t code = 0;
    while ((code = call()) == -FI_EAGAIN) poll();
    check(code, "a transfer");
  }

  void poll() {
    ssize_t count = fi_cq_read(queue_, entries_.data(), entries_.size());
    if (count == -FI_EAGAIN) return;
    if (count == -FI_EAVAIL) {
      fi_cq_err_entry failure{};
      fi_cq_readerr(queue_, &failure, 0);
      count = -failure.err;
    }
    check(count, "fi_cq_read");
    unfinished_ -= count;
  }

  fi_info* info_ = nullptr;
  fid_fabric* fabric_ = nullptr;
  fid_domain* domain_ = nullptr;
  fid_av* vector_ = nullptr;
  fid_cq* queue_ = nullptr;
  fid_ep* endpoint_ = nullptr;
  fi_addr_t peer_ = FI_ADDR_NOTAVAIL;
  long unfinished_ = 0;
  std::vector<char> buffer_;
  std::array<fi_context2, window> sends_{};
  std::array<fi_context2, window> receives_{};
  std::array<fi_cq_tagged_entry, window> entries_{};
};

/// Returns how many messages went one way after another.
[[gnu::noinline]] std::size_t ping_pong(Link& link, const Options& options, std::size_t messages) {
  const std::size_t rounds = (messages + 1) / 2;
  link.receive(options.size);
  if (options.rank == 0) link.send(options.size);
  for (std::size_t round = 1; round <= rounds; ++round) {
    link.finish();
    if (options.rank == 1 || round != rounds) link.send(options.size);
    if (round != rounds) link.receive(options.size);
  }
  link.finish();
  return 2 * rounds;
}

/// Rank 0 sends a window of messages each time rank 1 says that it has posted their receives.
[[gnu::noinline]] std::size_t stream(Link& link, const Options& options, std::size_t messages) {
  const std::size_t windows = (messages + window - 1) / window;
  for (std::size_t round = 0; round <= windows; ++round) {
    const std::size_t count = round != windows ? window : 0;
    if (options.rank == 0) {
      link.receive(0);
      link.finish();
      for (std::size_t slot = 0; slot != count; ++slot) link.send(options.size, slot);
    } else {
      for (std::size_t slot = 0; slot != count; ++slot) link.receive(options.size, slot);
      link.send(0);
    }
    link.finish();
  }
  return windows * window;
}

/// Microseconds per message, after a warm-up that lets connections form.
template <typename Pattern>
double time_pattern(Pattern pattern, Link& link, const Options& options) {
  pattern(link, options, options.messages / 10 + 2 * window);
  const auto start = Clock::now();
  const std::size_t messages = pattern(link, options, options.messages);
  return std::chrono::duration<double, std::micro>(Clock::now() - start).count() / messages;
}

int run_rank(const Options& options) try {
  alarm(options.seconds);
  std::list<Link> links;
  links.emplace_back(options);
  for (std::size_t idle = 0; idle != options.idle_peers; ++idle) {
    ping_pong(links.back(), options, 2);
    if (options.rank == 0) {
      links.back().meet(options);
    } else {
      links.emplace_back(options);
    }
  }
  Link& link = links.back();
  if (options.only != "rate") {
    const double latency = time_pattern(ping_pong, link, options);
    if (options.rank == 0) std::printf("latency_us %.3f\n", latency);
  }
  if (options.only != "latency") {
    const double gap = time_pattern(stream, link, options);
    if (options.rank == 0) std::printf("million_messages_per_s %.3f\n", 1 / gap);
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "fabric_latency: %s\n", error.what());
  return 1;
}

int run_both_ranks(Options options) {
  const char* temporary = std::getenv("TMPDIR");
  options.folder =
      std::string(temporary != nullptr ? temporary : "/tmp") + "/fabric_latency.XXXXXX";
  const pid_t child = mkdtemp(options.folder.data()) != nullptr ? fork() : -1;
  if (child < 0) {
    std::perror("fabric_latency");
    return 1;
  }
  options.rank = child == 0 ? 1 : 0;
  const int own = run_rank(options);
  if (child == 0) return own;
  if (own != 0) kill(child, SIGTERM);
  int status = 0;
  waitpid(child, &status, 0);
  rmdir(options.folder.c_str());
  return own == 0 && status == 0 ? 0 : 1;
}

bool parse_options(int count, char** arguments, Options& options) try {
  for (const char* name : {"OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"}) {
    if (const char* rank = std::getenv(name); rank != nullptr && options.rank < 0) {
      options.rank = std::stoi(rank);
    }
  }
  for (int letter = 0; (letter = getopt(count, arguments, "p:s:n:i:m:t:d:r:")) != -1;) {
    switch (letter) {
      case 'p':
        options.provider = optarg;
        break;
      case 's':
        options.size = std::stoul(optarg);
        break;
      case 'n':
        options.messages = std::stoul(optarg);
        break;
      case 'i':
        options.idle_peers = std::stoul(optarg);
        break;
      case 'm':
        options.only = optarg;
        break;
      case 't':
        options.seconds = std::stoul(optarg);
        break;
      case 'd':
        options.folder = optarg;
        break;
      case 'r':
        options.rank = std::stoi(optarg);
        break;
      default:
        return false;
    }
  }
  return optind == count && options.messages != 0 && options.size <= (std::size_t{1} << 30) &&
         (options.only.empty() || options.only == "latency" || options.only == "rate") &&
         (options.folder.empty() || options.rank == 0 || options.rank == 1);
} catch (const std::logic_error&) {
  return false;
}

}  // namespace

int main(int count, char** arguments) {
  Options options;
  if (!parse_options(count, arguments, options)) {
    std::fputs(usage, stderr);
    return 2;
  }
  return options.folder.empty() ? run_both_ranks(options) : run_rank(options);
}
