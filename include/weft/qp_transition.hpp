#pragma once

#include <infiniband/verbs.h>

namespace weft::verbs {

/// The last two arguments of ibv_modify_qp for one change of state.
struct Transition {
  ibv_qp_attr attributes = {};
  int mask = 0;
};

}  // namespace weft::verbs
