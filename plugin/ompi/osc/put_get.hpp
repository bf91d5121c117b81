#pragma once

#include "plugin/ompi/osc/remote_buffer.hpp"

namespace weft::ompi {

/// A put moves all of `from`, and a get all of `remote`. `request` may be null.
void put(const Buffer& from, const RemoteBuffer& remote, MPI_Request* request);
void get(Buffer into, const RemoteBuffer& remote, MPI_Request* request);

}  // namespace weft::ompi
