// Open MPI's op.h includes a header of this name, which no release installs. It needs one macro,
// in inline code that Weft does not call.
#pragma once

#define OMPI_INT_2_FINT(value) ((MPI_Fint)(value))
