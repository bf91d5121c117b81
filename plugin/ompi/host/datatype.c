#include <ompi_config.h>
// The rest of Open MPI's headers need that one first.
#include <ompi/datatype/ompi_datatype.h>
#include <ompi/mca/coll/base/coll_base_functions.h>
#include <ompi/op/op.h>
#include <opal/datatype/opal_convertor.h>
#include <opal/datatype/opal_datatype_internal.h>

#include "plugin/ompi/host/host.h"

size_t weft_host_type_size(MPI_Datatype type) { return type->super.size; }

bool weft_host_is_contiguous(MPI_Datatype type, size_t count) {
  const unsigned flags = type->super.flags;
  return (flags & OPAL_DATATYPE_FLAG_CONTIGUOUS) != 0 &&
         ((flags & OPAL_DATATYPE_FLAG_NO_GAPS) != 0 || count == 1);
}

ptrdiff_t weft_host_true_lower_bound(MPI_Datatype type) { return type->super.true_lb; }

ptrdiff_t weft_host_true_upper_bound(MPI_Datatype type) { return type->super.true_ub; }

ptrdiff_t weft_host_extent(MPI_Datatype type) { return type->super.ub - type->super.lb; }

MPI_Datatype weft_host_element_type(MPI_Datatype type) {
  if (ompi_datatype_is_predefined(type)) return type;
  return ompi_datatype_get_single_predefined_type_from_args(type);
}

size_t weft_host_regular_blocks(MPI_Datatype type, ptrdiff_t* stride) {
  const opal_datatype_t* layout = &type->super;
  *stride = 0;
  if ((layout->flags & OPAL_DATATYPE_FLAG_CONTIGUOUS) != 0) return 1;
  if (layout->opt_desc.used != 1) return 0;
  const ddt_elem_desc_t* blocks = &layout->opt_desc.desc[0].elem;
  if ((blocks->common.flags & OPAL_DATATYPE_FLAG_DATA) == 0 || blocks->count == 0) return 0;
  // Only blocks that ascend from the lower bound to the upper one.
  const ptrdiff_t last = blocks->disp + (ptrdiff_t)(blocks->count - 1) * blocks->extent;
  if (blocks->disp != layout->true_lb ||
      last + (ptrdiff_t)(layout->size / blocks->count) != layout->true_ub) {
    return 0;
  }
  *stride = blocks->extent;
  return blocks->count;
}

bool weft_host_commutes(MPI_Op op) { return ompi_op_is_commute(op); }

int weft_host_reduce(const void* operands, void* totals, int count, MPI_Datatype type, MPI_Op op) {
  return mca_coll_base_reduce_local(operands, totals, count, type, op, NULL);
}

opal_convertor_t* weft_host_open_convertor(size_t count, MPI_Datatype type) {
  opal_convertor_t* convertor = OBJ_NEW(opal_convertor_t);
  if (convertor == NULL) return NULL;
  OMPI_DATATYPE_RETAIN(type);
  opal_convertor_copy_and_prepare_for_send(ompi_mpi_local_convertor, &type->super, count, NULL, 0,
                                           convertor);
  return convertor;
}

void weft_host_close_convertor(opal_convertor_t* convertor, MPI_Datatype type) {
  OBJ_RELEASE(convertor);
  OMPI_DATATYPE_RELEASE(type);
}

bool weft_host_list_pieces(opal_convertor_t* convertor, struct iovec* pieces, uint32_t* count) {
  size_t bytes = 0;
  return opal_convertor_raw(convertor, pieces, count, &bytes) == 1;
}
