#include "tests/ofi/party.hpp"

#include <chrono>
#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <thread>

namespace weft::ofi_test {

Info make_hints(std::uint64_t capabilities, fi_ep_type type) {
  setenv("FI_PROVIDER_PATH", PROVIDER_FOLDER, 0);
  setenv("FI_PROVIDER", "weft", 0);
  Info hints(fi_allocinfo(), fi_freeinfo);
  hints->caps = capabilities;
  hints->mode = FI_CONTEXT | FI_CONTEXT2;
  hints->ep_attr->type = type;
  hints->fabric_attr->prov_name = strdup("weft");
  return hints;
}

Info find_info(const fi_info* hints, const char* node, const char* service, std::uint64_t flags) {
  fi_info* found = nullptr;
  fi_getinfo(api_version, node, service, flags, hints, &found);
  return {found, fi_freeinfo};
}

void must(ssize_t code) {
  if (code != 0) throw std::runtime_error(fi_strerror(static_cast<int>(-code)));
}

void until(const std::function<bool()>& step) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(patience_ms);
  while (!step()) {
    if (std::chrono::steady_clock::now() > deadline) throw std::runtime_error("waited in vain");
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
}

std::string pattern(std::size_t size, unsigned seed) {
  std::string bytes(size, '\0');
  for (std::size_t place = 0; place != size; ++place) {
    bytes[place] = static_cast<char>(place * 7 + place / 251 + seed * 13 + 1);
  }
  return bytes;
}

Party::Party(const PartyOptions& options) : options_(options) {
  const Info hints = make_hints(options.capabilities, options.type);
  hints->domain_attr->threading = options.threading;
  hints->domain_attr->mr_mode = options.region_mode;
  info = find_info(hints.get(), options.node, nullptr, options.node != nullptr ? FI_SOURCE : 0);
  must(info ? 0 : -FI_ENODATA);
  must(fi_fabric(info->fabric_attr, &fabric, nullptr));
  must(fi_domain(own(fabric), info.get(), &domain, nullptr));
  fi_av_attr vector_attributes{.type = options.vector_type};
  must(fi_av_open(own(domain), &vector_attributes, &vector, nullptr));
  own(vector);
  open_queues();
  endpoint = open_endpoint();
}

void Party::close_all() {
  while (!handles_.empty()) close(handles_.back());
}

void Party::close(fid* handle) {
  std::erase(handles_, handle);
  EXPECT_EQ(fi_close(handle), 0);
}

void Party::open_queues() {
  if (options_.wait_set) {
    fi_wait_attr attributes{.wait_obj = FI_WAIT_UNSPEC};
    must(fi_wait_open(fabric, &attributes, &wait_set));
    own(wait_set);
  }
  const fi_wait_obj wait = options_.wait_set ? FI_WAIT_SET : FI_WAIT_FD;
  fi_eq_attr event_attributes{.wait_obj = wait, .wait_set = wait_set};
  must(fi_eq_open(fabric, &event_attributes, &events, nullptr));
  own(events);
  fi_cq_attr queue_attributes{
      .size = 4, .format = options_.format, .wait_obj = wait, .wait_set = wait_set};
  must(fi_cq_open(domain, &queue_attributes, &queue, &queue));
  transmit_queue = own(queue);
  if (options_.separate_queues) {
    must(fi_cq_open(domain, &queue_attributes, &transmit_queue, &transmit_queue));
    own(transmit_queue);
  }
  fi_cntr_attr counter_attributes{.wait_obj = wait, .wait_set = wait_set};
  must(fi_cntr_open(domain, &counter_attributes, &counter, &counter));
  own(counter);
}

fid_ep* Party::open_endpoint() {
  fid_ep* opened = nullptr;
  must(fi_endpoint(domain, info.get(), &opened, nullptr));
  must(fi_ep_bind(own(opened), &vector->fid, 0));
  must(fi_ep_bind(opened, &events->fid, 0));
  must(fi_ep_bind(opened, &queue->fid, FI_RECV | options_.queue_flags));
  must(fi_ep_bind(opened, &transmit_queue->fid, FI_TRANSMIT | options_.queue_flags));
  must(fi_ep_bind(opened, &counter->fid, options_.counted));
  must(fi_enable(opened));
  return opened;
}

std::string Party::name(fid_ep* of) const {
  std::string bytes(FI_NAME_MAX, '\0');
  std::size_t size = bytes.size();
  must(fi_getname(&(of != nullptr ? of : endpoint)->fid, bytes.data(), &size));
  return bytes.substr(0, size);
}

fi_addr_t Party::insert(const std::string& address) const {
  fi_addr_t inserted = FI_ADDR_NOTAVAIL;
  EXPECT_EQ(fi_av_insert(vector, address.data(), 1, &inserted, 0, nullptr), 1);
  return inserted;
}

std::uint64_t Party::expose(void* start, std::size_t size, std::uint64_t access,
                            std::uint64_t key) {
  fid_mr* region = nullptr;
  must(fi_mr_reg(domain, start, size, access, 0, key, 0, &region, nullptr));
  return fi_mr_key(own(region));
}

void Party::post(const std::function<ssize_t()>& call) const {
  ssize_t code = 0;
  until([&] {
    code = call();
    if (code == -FI_EAGAIN) fi_cq_read(transmit_queue, nullptr, 0);
    return code != -FI_EAGAIN;
  });
  must(code);
}

fi_cq_err_entry Party::next(fi_addr_t* source) const {
  fi_cq_err_entry entry{};  // It starts like each of the formats.
  ssize_t count = 0;
  until([&] {
    count =
        source != nullptr ? fi_cq_readfrom(queue, &entry, 1, source) : fi_cq_read(queue, &entry, 1);
    return count != -FI_EAGAIN;
  });
  if (count == -FI_EAVAIL) count = fi_cq_readerr(queue, &entry, 0);
  EXPECT_EQ(count, 1);
  return entry;
}

bool Party::has_no_entry() const {
  fi_cq_tagged_entry entry{};
  return fi_cq_read(queue, &entry, 1) == -FI_EAGAIN;
}

fi_eq_entry Party::next_event(std::uint32_t kind) const {
  fi_eq_entry entry{};
  std::uint32_t found = ~0U;
  EXPECT_EQ(fi_eq_sread(events, &found, &entry, sizeof entry, patience_ms, 0), sizeof entry);
  EXPECT_EQ(found, kind);
  return entry;
}

}  // namespace weft::ofi_test
