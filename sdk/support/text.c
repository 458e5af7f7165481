/* Figures as people read them. */

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <trainhost/system.h>
#include <trainhost/text.h>

th_text th_bytes_text(int64_t bytes)
{
    TH_IN_C_LOCALE();
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double size = (double)bytes;
    int unit = 0;
    for (; size >= 1024 && unit + 1 < TH_COUNT(units); unit++)
        size /= 1024;
    th_text result;
    snprintf(result.text, sizeof result.text, "%.*f %s", unit > 0, size, units[unit]);
    return result;
}

int64_t th_parse_bytes(const char *text)
{
    TH_IN_C_LOCALE();
    static const struct {
        const char *name;
        double bytes;
    } units[] = {{"KB", 1e3},     {"KiB", 0x1p10}, {"MB", 1e6},
                 {"MiB", 0x1p20}, {"GB", 1e9},     {"GiB", 0x1p30}};
    char *unit;
    double number = strtod(text, &unit);
    for (int i = 0; i < TH_COUNT(units); i++) {
        double size = number * units[i].bytes;
        if (strcasecmp(unit + (*unit == ' '), units[i].name) == 0 && size >= 1 && size < 0x1p60)
            return (int64_t)size;
    }
    return 0;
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
    TH_IN_C_LOCALE();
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

th_text th_duration_text(double seconds)
{
    TH_IN_C_LOCALE();
    static const struct {
        const char *name;
        double seconds, until;
    } units[] = {{"ns", 1e-9, 999.5},  {"us", 1e-6, 999.5},
                 {"ms", 1e-3, 999.5},  {"s", 1, 120},
                 {"minutes", 60, 120}, {"hours", 3600, 48},
                 {"days", 86400, 730}, {"years", 365.25 * 86400, INFINITY}};
    int unit = 0;
    while (unit + 1 < TH_COUNT(units) && seconds >= units[unit].seconds * units[unit].until)
        unit++;
    double count = seconds / units[unit].seconds;
    th_text result;
    snprintf(result.text, sizeof result.text, count < 100 || count > 1e9 ? "%.3g %s" : "%.0f %s",
             count, seconds == 0 ? "s" : units[unit].name);
    return result;
}

th_text th_rate_text(double rate)
{
    if (rate >= 99.95 && rate < 1e18)
        return th_count_text(llround(rate));
    th_text result;
    snprintf(result.text, sizeof result.text, "%#.3g", rate);
    return result;
}

int th_control_bytes(const char *text)
{
    const unsigned char *c = (const unsigned char *)text;
    return c[0] == 0xC2 && c[1] >= 0x80 && c[1] <= 0x9F ? 2 : c[0] < ' ' || c[0] == 0x7F;
}
