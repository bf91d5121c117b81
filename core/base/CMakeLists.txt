weft_core_layer(base error.cpp)
