#include "plugin/ompi/request.hpp"

#include "plugin/ompi/host/entry.h"

using weft::ompi::Request;

void weft_request_start(MPI_Request request) noexcept { Request::of(request).restart(); }

void weft_request_cancel(MPI_Request request) noexcept { Request::of(request).cancel(); }

void weft_request_free(MPI_Request request) noexcept { Request::of(request).release(); }
