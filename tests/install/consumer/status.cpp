// The least program that needs both Weft's headers and its library.

#include <weft/endpoint.hpp>

int main() { return weft::to_string(weft::Status::ok) == "ok" ? 0 : 1; }
