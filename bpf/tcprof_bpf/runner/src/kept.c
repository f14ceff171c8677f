// SPDX-License-Identifier: MIT
/*
 * Keeping a load for later runners, because verifying is slow under emulation. The pins outlive the
 * runner, so this is only for guests.
 */
#include <limits.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include "commands.h"
#include "loads.h"
#include "slots.h"

static const char *pin_path(const char *handle, char kind, size_t index)
{
	static char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s.pins/%c%zu", handle, kind, index);
	return path;
}

static FILE *open_index(const char *handle, const char *mode)
{
	char path[PATH_MAX];
	FILE *index;

	snprintf(path, sizeof(path), "%s.kept", handle);
	index = fopen(path, mode);
	if (!index)
		fail("cannot open %s", path);
	return index;
}

static void pin(int fd, const char *path)
{
	if (fd >= 0 && bpf_obj_pin(fd, path))
		fail("cannot pin %s", path);
}

static int pinned(int old_fd, const char *path)
{
	int fd = old_fd < 0 ? -1 : bpf_obj_get(path);

	if (old_fd >= 0 && fd < 0)
		fail("cannot open %s", path);
	return fd;
}

/* keep HANDLE. Replaces what was kept under that handle. */
COMMAND(keep, 1)
{
	struct load *load = find_load(words[0]);
	char folder[PATH_MAX];
	FILE *index;

	if (!load)
		return;
	snprintf(folder, sizeof(folder), "%s.pins", words[0]);
	if (mkdir(folder, 0700))
		umount2(folder, MNT_DETACH);
	if (mount("bpf", folder, "bpf", 0, NULL))
		fail("cannot mount a BPF file system");
	for (size_t i = 0; i < load->program_count; i++)
		pin(load->programs[i].fd, pin_path(words[0], 'p', i));
	for (size_t i = 0; i < load->map_count; i++)
		pin(load->maps[i].fd, pin_path(words[0], 'm', i));
	index = open_index(words[0], "w");
	fwrite(load, sizeof(*load), 1, index);
	fwrite(load->programs, sizeof(*load->programs), load->program_count, index);
	fwrite(load->maps, sizeof(*load->maps), load->map_count, index);
	if (ferror(index) || fclose(index))
		fail("cannot keep %s", words[0]);
}

static void read_record(FILE *index, void *record, size_t size)
{
	if (fread(record, size, 1, index) != 1)
		fail("cannot read a kept load");
}

/* resume HANDLE. What was kept, with every slot empty again. Nothing can be added to it. */
COMMAND(resume, 1)
{
	struct load *load = new_load(words[0]), kept;
	FILE *index = open_index(words[0], "r");

	read_record(index, &kept, sizeof(kept));
	for (size_t i = 0; i < kept.program_count; i++) {
		struct program *program = add_program(load, "");

		read_record(index, program, sizeof(*program));
		program->fd = pinned(program->fd, pin_path(words[0], 'p', i));
		program->refusal = (struct refusal){};
		program->request = NULL;
	}
	for (size_t i = 0; i < kept.map_count; i++) {
		struct map *map = add_map(load, "");

		read_record(index, map, sizeof(*map));
		map->fd = pinned(map->fd, pin_path(words[0], 'm', i));
		map->request = NULL;
	}
	fclose(index);
	empty_slots(load);
}
