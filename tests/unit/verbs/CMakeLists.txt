weft_add_gtest(verbs_test SOURCES verbs_test.cpp LIBRARIES weft_core LABELS threads
               SOFT --link roce --hca soft0:ports=2,down=1 --gid-holes --memlock 8MiB)
