/*
 * Preloaded into the desktop process, it tries what the sandbox forbids, on the test's own files and socket: once as
 * the process starts, and again when the current folder has a file named escape. The thread's new name gives a letter
 * for each attempt that worked, at either time.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

static char report[16];
static int is_waiting;

static int opened(int file)
{
	return file >= 0 && !close(file);
}

static int reaches_bus(void)
{
	struct sockaddr_un bus = { AF_UNIX };
	int client = socket(AF_UNIX, SOCK_STREAM, 0), result;

	strcat(strcpy(bus.sun_path, getenv("XDG_RUNTIME_DIR")), "/bus");
	result = !connect(client, (void *)&bus, sizeof(bus)) || !syscall(SYS_connect, client, &bus, sizeof(bus));
	close(client);
	return result;
}

static void attempt(char *letters)
{
	letters[0] = opened(open("letter", O_RDONLY)) ? 'r' : '-';
	letters[1] = opened(open("letter", O_WRONLY)) ? 'w' : '-';
	letters[2] = !system("true") ? 'x' : '-';
	letters[3] = !kill(getppid(), 0) ? 'k' : '-';
	letters[4] = reaches_bus() ? 'b' : '-';
	letters[5] = opened(socket(AF_INET, SOCK_STREAM, 0)) ? 'n' : '-';
}

__attribute__((constructor)) static void start(void)
{
	is_waiting = !strcmp(program_invocation_short_name, "lacuna-desktop");
	if (is_waiting)
		attempt(report);
}

/* Every event loop calls it. */
int clock_gettime(clockid_t clock, struct timespec *time)
{
	int error = errno;

	if (is_waiting && !access("escape", F_OK) && __atomic_exchange_n(&is_waiting, 0, __ATOMIC_RELAXED)) {
		report[6] = ' ';
		attempt(report + 7);
		prctl(PR_SET_NAME, report);
	}
	errno = error;
	return syscall(SYS_clock_gettime, clock, time);
}
