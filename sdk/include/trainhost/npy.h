/* NumPy's .npy format. */
#ifndef TRAINHOST_NPY_H
#define TRAINHOST_NPY_H

#include <stdio.h>
#include <trainhost/tensor.h>

/* Writes a dense array of [rows, row_shape...], of TH_F32 or TH_I32. With null data it writes
 * only the header, which the rows are to follow. A failure shows in ferror(stream). */
TH_API void th_write_npy(FILE *stream, th_type type, int64_t rows, th_shape row_shape,
                         const void *data);

#endif
