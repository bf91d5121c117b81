// The functions that Weft may serve. The library beside this one has each as weft_mpi_<object>.
//
//   WEFT_INTERPOSE(name in MPI, object, parameters, arguments)

WEFT_INTERPOSE(Bcast, bcast, (void* buffer, int count, Handle type, int root, Handle communicator),
               (buffer, count, type, root, communicator))
WEFT_INTERPOSE(Barrier, barrier, (Handle communicator), (communicator))
WEFT_INTERPOSE(Allreduce, allreduce,
               (const void* input, void* output, int count, Handle type, Handle op,
                Handle communicator),
               (input, output, count, type, op, communicator))
WEFT_INTERPOSE(Allgather, allgather,
               (const void* input, int input_count, Handle input_type, void* output, int count,
                Handle type, Handle communicator),
               (input, input_count, input_type, output, count, type, communicator))

#ifndef WEFT_FOR_OPEN_MPI
WEFT_INTERPOSE(Bcast_c, bcast_c,
               (void* buffer, std::int64_t count, Handle type, int root, Handle communicator),
               (buffer, count, type, root, communicator))
WEFT_INTERPOSE(Allreduce_c, allreduce_c,
               (const void* input, void* output, std::int64_t count, Handle type, Handle op,
                Handle communicator),
               (input, output, count, type, op, communicator))
WEFT_INTERPOSE(Allgather_c, allgather_c,
               (const void* input, std::int64_t input_count, Handle input_type, void* output,
                std::int64_t count, Handle type, Handle communicator),
               (input, input_count, input_type, output, count, type, communicator))
WEFT_INTERPOSE(Ibcast, ibcast,
               (void* buffer, int count, Handle type, int root, Handle communicator, void* request),
               (buffer, count, type, root, communicator, request))
WEFT_INTERPOSE(Bcast_init, bcast_init,
               (void* buffer, int count, Handle type, int root, Handle communicator, Handle info,
                void* request),
               (buffer, count, type, root, communicator, info, request))
WEFT_INTERPOSE(Ibcast_c, ibcast_c,
               (void* buffer, std::int64_t count, Handle type, int root, Handle communicator,
                void* request),
               (buffer, count, type, root, communicator, request))
WEFT_INTERPOSE(Bcast_init_c, bcast_init_c,
               (void* buffer, std::int64_t count, Handle type, int root, Handle communicator,
                Handle info, void* request),
               (buffer, count, type, root, communicator, info, request))
WEFT_INTERPOSE(Start, start_one, (void* request), (request))
WEFT_INTERPOSE(Startall, start_all, (int count, void* requests), (count, requests))
WEFT_INTERPOSE(Request_free, request_free, (void* request), (request))
#endif
