weft_core_layer(msg atomic.cpp)
