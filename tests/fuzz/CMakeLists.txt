include(${PROJECT_SOURCE_DIR}/cmake/Fuzzing.cmake)

weft_add_fuzzer(bcast_fuzzer SOURCES bcast_fuzzer.cpp core/bcast/agreement.cpp core/bcast/member.cpp
                core/bcast/packet.cpp core/bcast/recovery.cpp core/bcast/reports.cpp
                core/bcast/shares.cpp core/bcast/stream.cpp core/bcast/tree.cpp)
weft_add_fuzzer(mad_fuzzer
  SOURCES mad_fuzzer.cpp core/cm/connection.cpp core/cm/in_band_arrivals.cpp
          core/cm/in_band_calls.cpp core/cm/in_band_engine.cpp core/cm/mad.cpp core/verbs/gid.cpp
          core/verbs/path.cpp
  OPTIONS -max_len=1024 -len_control=0)
weft_add_fuzzer(settings_fuzzer SOURCES settings_fuzzer.cpp core/base/setting_values.cpp
                core/base/settings.cpp core/base/settings_file.cpp core/base/settings_table.cpp
                core/base/text.cpp core/base/log.cpp core/base/events.cpp core/base/identity.cpp)

weft_add_fuzzer(address_fuzzer SOURCES address_fuzzer.cpp core/lane/address.cpp OPTIONS -max_len=64)
weft_add_fuzzer(datagram_fuzzer SOURCES datagram_fuzzer.cpp core/lane/address.cpp
                core/lane/datagram_format.cpp core/lane/reliability.cpp OPTIONS -len_control=0)
weft_add_fuzzer(packet_fuzzer SOURCES packet_fuzzer.cpp core/protocol/atomic.cpp core/protocol/packet.cpp
                OPTIONS -len_control=0 -max_len=512)
weft_add_fuzzer(shm_ring_fuzzer SOURCES shm_ring_fuzzer.cpp OPTIONS -len_control=0 -max_len=16384)
