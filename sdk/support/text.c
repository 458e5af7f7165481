/* Figures as people read them. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <trainhost/system.h>

th_text th_bytes_text(int64_t bytes)
{
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double size = (double)bytes;
    int unit = 0;
    for (; size >= 1024 && unit + 1 < TH_COUNT(units); unit++)
        size /= 1024;
    th_text result;
    snprintf(result.text, sizeof result.text, "%.*f %s", unit > 0, size, units[unit]);
    return result;
}

th_text th_count_text(int64_t count)
{
    char digits[24];
    int length = snprintf(digits, sizeof digits, "%lld", (long long)count);
    th_text result = {""};
    char *end = result.text;
    for (int i = 0; i < length; i++) {
        if (i > 0 && digits[i - 1] != '-' && (length - i) % 3 == 0)
            *end++ = ',';
        *end++ = digits[i];
    }
    return result;
}

th_text th_number_text(double value)
{
    th_text result;
    if (value == floor(value) && fabs(value) < 1e15) {
        snprintf(result.text, sizeof result.text, "%.1f", value);
        return result;
    }
    /* %g drops trailing zeros, so 15 digits also covers every shorter form. */
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(result.text, sizeof result.text, "%.*g", digits, value);
        if (strtod(result.text, NULL) == value)
            break;
    }
    return result;
}
