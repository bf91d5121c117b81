// Preloaded, it makes Open MPI look like a build whose communicators are larger.
#include <ompi_config.h>
// The rest of Open MPI's headers need that one first.
#include <dlfcn.h>
#include <opal/class/opal_object.h>

__attribute__((constructor)) static void enlarge_communicators(void) {
  opal_class_t* communicators = dlsym(RTLD_DEFAULT, "ompi_communicator_t_class");
  if (communicators != NULL) communicators->cls_sizeof += 8;
}
