/*
 * Stands in for libvulkan.so.1, and passes each call on to the one at LOADER. Once the current folder has a
 * file named lose-device or lose-surface, it reports that loss once, for the present device.
 */
#include <dlfcn.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

enum { VK_ERROR_DEVICE_LOST = -4, VK_ERROR_SURFACE_LOST_KHR = -1000000000 };

/* Each of these functions takes at most six integers or pointers, so one type serves for all. */
#define PARAMETERS uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e, uint64_t f
#define ARGUMENTS a, b, c, d, e, f
typedef int32_t (*function)(PARAMETERS);
typedef void *(*lookup)(void *, const char *);

static uint64_t lost_device, surfaceless_device;
static lookup real_vkGetDeviceProcAddr;
static function real_vkCreateDevice, real_vkAcquireNextImageKHR;

static int32_t my_vkCreateDevice(PARAMETERS)
{
	int32_t result = real_vkCreateDevice(ARGUMENTS);

	/* It may have the address of one that is gone. */
	if (lost_device == *(uint64_t *)d)
		lost_device = 0;
	surfaceless_device = 0;
	return result;
}

static int32_t my_vkAcquireNextImageKHR(PARAMETERS)
{
	static int device_losses, surface_losses;

	if (!access("lose-device", F_OK) && !device_losses++)
		lost_device = a;
	if (!access("lose-surface", F_OK) && !surface_losses++)
		surfaceless_device = a;
	if (a == lost_device)
		return VK_ERROR_DEVICE_LOST;
	return a == surfaceless_device ? VK_ERROR_SURFACE_LOST_KHR : real_vkAcquireNextImageKHR(ARGUMENTS);
}

#define FAILS_ON_LOST_DEVICE(name) \
	static function real_##name; \
	static int32_t my_##name(PARAMETERS) \
	{ \
		int32_t result = real_##name(ARGUMENTS); \
		return a == lost_device ? VK_ERROR_DEVICE_LOST : result; \
	}
FAILS_ON_LOST_DEVICE(vkDeviceWaitIdle)
FAILS_ON_LOST_DEVICE(vkGetSemaphoreCounterValue)
FAILS_ON_LOST_DEVICE(vkWaitSemaphores)

#define REPLACE(known) \
	if (real && !strcmp(name, #known)) \
		return real_##known = real, my_##known

static void *my_vkGetDeviceProcAddr(void *device, const char *name)
{
	void *real = real_vkGetDeviceProcAddr(device, name);

	REPLACE(vkAcquireNextImageKHR);
	REPLACE(vkDeviceWaitIdle);
	REPLACE(vkGetSemaphoreCounterValue);
	REPLACE(vkWaitSemaphores);
	return real;
}

void *vkGetInstanceProcAddr(void *instance, const char *name)
{
	void *real = ((lookup)dlsym(dlopen(LOADER, RTLD_NOW), "vkGetInstanceProcAddr"))(instance, name);

	REPLACE(vkCreateDevice);
	REPLACE(vkGetDeviceProcAddr);
	return real;
}
