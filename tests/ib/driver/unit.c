// SPDX-License-Identifier: MIT OR GPL-2.0
// The driver is compiled as one unit, since the kernel's headers take far longer than it does.
#include "completion.c"
#include "connected.c"
#include "datagram.c"
#include "device.c"
#include "management.c"
#include "memory.c"
#include "module.c"
#include "queue_pair.c"
#include "receive.c"
#include "ring.c"
#include "send.c"
#include "switch.c"
