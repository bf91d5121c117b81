#include "plugin/ompi/host/library.h"

#include <ompi/communicator/communicator.h>
#include <ompi/datatype/ompi_datatype.h>
#include <ompi/mca/coll/base/coll_base_util.h>
#include <ompi/message/message.h>
#include <ompi/request/request.h>
#include <ompi/win/win.h>
#include <opal/datatype/opal_convertor.h>

// Layouts change between releases, and with options such as --enable-debug, without notice.
static const char* find_mismatch(void) {
#define WEFT_CLASS(type) \
  { OBJ_CLASS(type), sizeof(type), #type }
  const struct {
    const opal_class_t* class;
    size_t size;
    const char* name;
  } used[] = {
      WEFT_CLASS(opal_object_t),  WEFT_CLASS(opal_convertor_t),    WEFT_CLASS(opal_datatype_t),
      WEFT_CLASS(ompi_group_t),   WEFT_CLASS(ompi_communicator_t), WEFT_CLASS(ompi_request_t),
      WEFT_CLASS(ompi_message_t), WEFT_CLASS(ompi_win_t),          WEFT_CLASS(ompi_op_t)};
  for (size_t i = 0; i < sizeof used / sizeof used[0]; ++i) {
    if (used[i].class->cls_sizeof != used[i].size) return used[i].name;
  }
  if (OBJ_CLASS(mca_coll_base_module_t)->cls_sizeof - sizeof(mca_coll_base_module_t) >
      weft_room_to_grow) {
    return "mca_coll_base_module_t";
  }
  if (OBJ_CLASS(ompi_coll_base_nbc_request_t)->cls_sizeof >
      sizeof(ompi_coll_base_nbc_request_t) + weft_room_to_grow) {
    return "ompi_coll_base_nbc_request_t";
  }
  return NULL;
}

__attribute__((visibility("default")))
const struct weft_library weft_library = {.find_mismatch = find_mismatch,
                                          .open_pml = weft_host_open_pml,
                                          .close_pml = weft_host_close_pml,
                                          .rate_window = weft_host_rate_window,
                                          .create_window = weft_host_create_window,
                                          .open_coll = weft_host_open_coll,
                                          .start_coll = weft_host_start_coll,
                                          .close_coll = weft_host_close_coll,
                                          .offer_coll = weft_host_offer_coll};
