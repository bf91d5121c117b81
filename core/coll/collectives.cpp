#include "core/coll/collectives.hpp"

namespace weft::coll {

using Kind = Collective::Kind;

Route route(const Context& context, const Collective& call) {
  switch (call.kind) {
    case Kind::broadcast:
      return route_broadcast(context, call.size);
    case Kind::allreduce:
      return route_allreduce(context, call.size, *call.reduction);
    case Kind::allgather:
      return route_allgather(context, call.size);
    case Kind::barrier:
      break;
  }
  return route_barrier(context);
}

Task begin(Context& context, const Collective& call) {
  const Hierarchy& team = *context.hierarchy;
  context.status = Status::ok;
  if (team.segment) context.segment().begin_call();
  const Bytes result(call.result, call.size);
  const auto input = [&](std::size_t offset) {
    return call.input != nullptr ? call.input : call.result + offset;
  };
  switch (call.kind) {
    case Kind::broadcast:
      return broadcast(context, result, call.root);
    case Kind::allreduce:
      return allreduce(context, input(0), result, *call.reduction);
    case Kind::allgather:
      return allgather(context, input(call.size / team.layout->size() * team.self), result);
    case Kind::barrier:
      break;
  }
  return barrier(context);
}

}  // namespace weft::coll
