#pragma once

#include <boost/intrusive/list.hpp>

namespace weft {

/// Links an object into at most one List; it unlinks itself when destroyed.
using Hook =
    boost::intrusive::list_member_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

template <typename T, Hook T::*Member>
using List = boost::intrusive::list<T, boost::intrusive::member_hook<T, Hook, Member>,
                                    boost::intrusive::constant_time_size<false>>;

}  // namespace weft
