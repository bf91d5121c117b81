#include "plugin/mpi/preload/symbols.hpp"

#include <dlfcn.h>
#include <link.h>

#include <array>
#include <atomic>
#include <climits>
#include <cstdio>
#include <cstring>

namespace weft::mpi {
namespace {

using Path = std::array<char, PATH_MAX>;

/// No profiler defines it, so it tells which library is the MPI.
constexpr const char* version_function = "PMPI_Get_library_version";

link_map* library_of(const void* address) {
  Dl_info info;
  void* library = nullptr;
  return ::dladdr1(address, &info, &library, RTLD_DL_LINKMAP) != 0 ? static_cast<link_map*>(library)
                                                                   : nullptr;
}

link_map* this_library() { return library_of(reinterpret_cast<void*>(&this_library)); }

/// Searches a library that is loaded already, and those that it needs.
void* definition_under(const char* file, const char* name) {
  void* library = ::dlopen(file, RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return nullptr;
  void* definition = ::dlsym(library, name);
  ::dlclose(library);
  return definition;
}

/// Copies the name, since dlopen may not be called during the walk. False past the last library.
bool loaded_file(int index, Path& path) {
  struct Search {
    int left;
    Path& path;
  } search{index, path};
  const auto visit = [](dl_phdr_info* library, std::size_t, void* data) {
    Search& wanted = *static_cast<Search*>(data);
    if (wanted.left-- > 0) return 0;
    std::snprintf(wanted.path.data(), wanted.path.size(), "%s", library->dlpi_name);
    return 1;
  };
  return ::dl_iterate_phdr(visit, &search) != 0;
}

/// A program that is not position-independent has a stub for a function whose address it takes.
bool is_stub(const void* address) {
  Dl_info info;
  void* symbol = nullptr;
  return ::dladdr1(address, &info, &symbol, RTLD_DL_SYMENT) != 0 && symbol != nullptr &&
         static_cast<const ElfW(Sym)*>(symbol)->st_shndx == SHN_UNDEF;
}

/// Whether the library's dynamic symbols have `name` among them.
bool mentions(const link_map& library, const char* name) {
  ElfW(Addr) strings = 0;
  std::size_t size = 0;
  for (const ElfW(Dyn)* entry = library.l_ld; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == DT_STRTAB) strings = entry->d_un.d_ptr;
    if (entry->d_tag == DT_STRSZ) size = entry->d_un.d_val;
  }
  if (strings < library.l_addr) strings += library.l_addr;  // A read-only table is not relocated.
  return ::memmem(reinterpret_cast<void*>(strings), size, name, std::strlen(name) + 1) != nullptr;
}

// Open MPI 4 and 5 share a soname, and MPICH's two ABIs share a version text.
bool examine_host() {
  void* get_version = next_definition(version_function);
  if (get_version == nullptr ||
      get_version != definition_under(WEFT_MPI_SONAME, version_function)) {
    return false;
  }
  std::array<char, 8192>
      version{};  // The largest MPI_MAX_LIBRARY_VERSION_STRING, which is MPICH's.
  int length = 0;
  reinterpret_cast<int (*)(char*, int*)>(get_version)(version.data(), &length);
  return std::strstr(version.data(), WEFT_MPI_VERSION_TEXT) != nullptr;
}

}  // namespace

// An interpreter loads the MPI with an extension module, outside the global scope.
void* next_definition(const char* name) {
  if (void* definition = ::dlsym(RTLD_NEXT, name)) return definition;
  Path path;
  bool is_later = false;
  for (int index = 0; loaded_file(index, path); ++index) {
    void* definition = is_later ? definition_under(path.data(), name) : nullptr;
    if (definition != nullptr) return definition;
    is_later = is_later || std::strcmp(path.data(), this_library()->l_name) == 0;
  }
  return nullptr;
}

void* next_profiler(const char* name) {
  void* definition = next_definition(name);
  const bool is_the_mpis = library_of(definition) == library_of(next_definition(version_function));
  return is_the_mpis ? nullptr : definition;
}

const char* hiding_profiler(const char* name, const char* pmpi_name) {
  void* first = ::dlsym(RTLD_DEFAULT, name);
  if (is_stub(first) || library_of(first) == this_library()) first = next_profiler(name);
  const link_map* profiler = library_of(first);
  if (profiler == nullptr || mentions(*profiler, pmpi_name)) return nullptr;
  return profiler->l_name[0] != '\0' ? profiler->l_name : "in the program itself";
}

bool host_fits() {
  enum class Answer { unknown, no, yes };
  static std::atomic<Answer> known;
  if (known == Answer::unknown) known = examine_host() ? Answer::yes : Answer::no;
  return known == Answer::yes;
}

// A sanitizer calls dlopen on our behalf, so $ORIGIN would be the sanitizer's folder.
void* weft_definition(const char* name) {
  Path folder{};
  ::dlinfo(this_library(), RTLD_DI_ORIGIN, folder.data());
  std::array<char, PATH_MAX + sizeof WEFT_MPI_LIBRARY> path{};
  std::snprintf(path.data(), path.size(), "%s/%s", folder.data(), WEFT_MPI_LIBRARY);
  void* library = ::dlopen(path.data(), RTLD_NOW | RTLD_LOCAL);
  void* definition = library == nullptr ? nullptr : ::dlsym(library, name);
  if (definition == nullptr) {
    std::fprintf(stderr, "weft: error: MPI_Bcast cannot work: %s; install Weft again\n",
                 ::dlerror());
  }
  return definition;
}

}  // namespace weft::mpi
