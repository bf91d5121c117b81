include(${PROJECT_SOURCE_DIR}/cmake/Fuzzing.cmake)

weft_add_fuzzer(bcast_fuzzer SOURCES bcast_fuzzer.cpp core/bcast/agreement.cpp core/bcast/member.cpp
                core/bcast/packet.cpp core/bcast/recovery.cpp core/bcast/reports.cpp
                core/bcast/stream.cpp core/bcast/tree.cpp)
