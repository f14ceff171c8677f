// SPDX-License-Identifier: MIT
/* What every part of the runner needs: failing, memory, numbers and files. */
#include <stdarg.h>
#include <sys/stat.h>
#include "reply.h"
#include "support.h"

const char *running_command = "";

void fail(const char *format, ...)
{
	int error = errno;
	char message[512];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
	reply_begin("error");
	reply_text("message", message);
	reply_number("errno", error);
	reply_text("request", running_command);
	reply_end();
	exit(1);
}

void *allocate(size_t size)
{
	void *memory = calloc(1, size ? size : 1);

	if (!memory)
		fail("cannot allocate %zu bytes", size);
	return memory;
}

uint64_t number(const char *word)
{
	char *end;
	uint64_t value;

	errno = 0;
	value = strtoull(word, &end, 0);
	if (errno || end == word || *end)
		fail("%s is not a number", word);
	return value;
}

size_t read_hex(const char *text, uint8_t *bytes, size_t room)
{
	size_t size = strlen(text) / 2;

	errno = 0;
	if (size > room)
		fail("%zu bytes do not fit into %zu", size, room);
	for (size_t i = 0; i < size; i++)
		bytes[i] = strtoul((char[]){text[2 * i], text[2 * i + 1], 0}, NULL, 16);
	return size;
}

void *read_file(const char *path, size_t *size)
{
	FILE *file = fopen(path, "r");
	struct stat status;
	void *data;

	if (!file || fstat(fileno(file), &status))
		fail("cannot open %s", path);
	*size = status.st_size;
	data = allocate(*size);
	if (fread(data, 1, *size, file) != *size)
		fail("cannot read %s", path);
	fclose(file);
	return data;
}

void *grow(void *array, size_t count, size_t size)
{
	if (count & (count - 1))
		return array;
	array = reallocarray(array, count ? 2 * count : 1, size);
	if (!array)
		fail("cannot allocate a table");
	return array;
}

void read_info(int fd, void *info, uint32_t size)
{
	if (bpf_obj_get_info_by_fd(fd, info, &size))
		fail("cannot read a program's or a map's information");
}

struct bpf_prog_info program_info(int fd)
{
	struct bpf_prog_info info = {};

	read_info(fd, &info, sizeof(info));
	return info;
}
