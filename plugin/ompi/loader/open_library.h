#pragma once

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

// Opens the library in the folder above the component's. A run path would not do: a sanitizer calls
// dlopen on the component's behalf, and then its own run path counts.
static inline void* open_library(int flags) {
  Dl_info component;
  if (dladdr((void*)open_library, &component) == 0) return NULL;
  const int folder = (int)(strrchr(component.dli_fname, '/') - component.dli_fname);
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%.*s/../" WEFT_LIBRARY, folder, component.dli_fname);
  return dlopen(path, flags);
}
