#pragma once

/// Marks what libweft.so exports.
#define WEFT_API __attribute__((visibility("default")))
