# The tests expect 8 MiB of lockable memory. Only a real kernel keeps the old pages behind a stale
# registration, so they also run on Soft-RoCE.
weft_add_gtest(registration_cache_test
  SOURCES caching_test.cpp changed_memory_test.cpp host_program_test.cpp shared_memory_test.cpp
  LIBRARIES weft_core LABELS threads SOFT --memlock 8MiB)
weft_add_roce_test(registration_cache_on_soft_roce
  setpriv --bounding-set -ipc_lock,-sys_ptrace prlimit --memlock=8388608
  $<TARGET_FILE:registration_cache_test>)
