#include "plugin/ofi/nic.hpp"

#include <fmt/core.h>

#include <cstring>
#include <limits>

#include "plugin/ofi/object.hpp"

namespace weft::ofi {
namespace {

class Nic : public fid_nic {
 public:
  using Handle = fid_nic;

  explicit Nic(PortDescription port)
      : fid_nic{identity<Nic>(FI_CLASS_NIC, nullptr), &device_, &bus_, &link_},
        port_(std::move(port)) {
    // libfabric has no room for the wide PCI domains of some virtual machines.
    if (port_.pci && port_.pci->domain <= std::numeric_limits<std::uint16_t>::max()) {
      bus_.bus_type = FI_BUS_PCI;
      bus_.attr.pci = {static_cast<std::uint16_t>(port_.pci->domain), port_.pci->bus,
                       port_.pci->device, port_.pci->function};
    }
  }
  Nic(const Nic&) = delete;
  Nic& operator=(const Nic&) = delete;

  int control(int command, void* argument) {
    if (command != FI_DUP) return -FI_ENOSYS;
    return hand_over(std::make_unique<Nic>(port_), static_cast<fid_nic**>(argument));
  }

  /// Appends to the text that fi_tostr is building.
  int print(char* buffer, std::size_t capacity) {
    const std::string text = fmt::format(
        "    nic:\n        name: {}\n        vendor_id: {}\n        device_id: {}\n"
        "        firmware: {}\n        pci: {}\n        address: {}\n        mtu: {}\n"
        "        speed: {}\n        state: FI_LINK_UP\n        network_type: {}\n",
        port_.device, vendor_, part_, port_.firmware, port_.pci ? to_string(*port_.pci) : "unknown",
        address_, link_.mtu, link_.speed, network_);
    const std::size_t used = strnlen(buffer, capacity);
    copy_text(text, buffer + used, capacity - used);
    return 0;
  }

 private:
  PortDescription port_;
  std::string vendor_ = fmt::format("{:#06x}", port_.vendor_id);
  std::string part_ = fmt::format("{:#06x}", port_.part_id);
  std::string address_ = verbs::to_string(port_.gid);
  std::string network_ = port_.is_ethernet ? "Ethernet" : "InfiniBand";
  fi_device_attr device_{.name = port_.device.data(),
                         .device_id = part_.data(),
                         .vendor_id = vendor_.data(),
                         .firmware = port_.firmware.data()};
  fi_bus_attr bus_{};
  fi_link_attr link_{.address = address_.data(),
                     .mtu = port_.mtu,
                     .speed = static_cast<std::size_t>(port_.gigabits_per_second * 1e9),
                     .state = FI_LINK_UP,
                     .network_type = network_.data()};
};

}  // namespace

fid_nic* describe_nic(const PortDescription& port) { return new Nic(port); }

}  // namespace weft::ofi
