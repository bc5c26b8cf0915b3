/* Shifts the wall clock and the monotonic one by the seconds that the file `clock-shift` holds at that moment, as two
 * native 64-bit integers. */
#include <fcntl.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = syscall(SYS_clock_gettime, clock, time);
    int file = clock == CLOCK_REALTIME || clock == CLOCK_MONOTONIC ? open("clock-shift", O_RDONLY) : -1;
    if (file >= 0) {
        int64_t shifts[2];
        if (read(file, shifts, sizeof shifts) == sizeof shifts) time->tv_sec += shifts[clock == CLOCK_MONOTONIC];
        close(file);
    }
    return result;
}
