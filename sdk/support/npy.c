/* Writing version 1.0 of the .npy format: a magic string, a Python dict as the header, the data. */
#include <string.h>
#include <trainhost/npy.h>

void th_write_npy(FILE *stream, th_type type, int64_t rows, th_shape row_shape, const void *data)
{
    static const char magic[] = "\x93NUMPY\x01\x00";
    enum { PREFIX_BYTES = sizeof magic - 1 + 2, ALIGNMENT = 64 };
    th_text dims = th_shape_text(row_shape); /* in square brackets, which are left out */
    char header[512];
    int length = snprintf(
        header, sizeof header, "{'descr': '<%c4', 'fortran_order': False, 'shape': (%lld, %.*s), }",
        type == TH_I32 ? 'i' : 'f', (long long)rows, (int)strlen(dims.text) - 2, dims.text + 1);
    uint16_t padded = (uint16_t)(th_round_up(PREFIX_BYTES + length + 1, ALIGNMENT) - PREFIX_BYTES);
    fwrite(magic, 1, sizeof magic - 1, stream);
    fwrite(&padded, sizeof padded, 1, stream);
    fprintf(stream, "%-*s\n", padded - 1, header);
    if (data)
        fwrite(data, (size_t)th_bytes_of(type, th_elements(row_shape)), (size_t)rows, stream);
}
