// SPDX-License-Identifier: MIT
/* What libbpf finds in an object, without loading it. This needs no privilege. */
#include "commands.h"
#include "loads.h"
#include "reply.h"

/* section_type NAME. The type is empty if libbpf does not know the name. */
COMMAND(section_type, 1)
{
	enum bpf_attach_type attach;
	enum bpf_prog_type type;
	bool known;

	libbpf_set_print(NULL);
	known = !libbpf_prog_type_by_name(words[0], &type, &attach);
	reply_begin("section_type");
	reply_text("type", known ? libbpf_bpf_prog_type_str(type) ?: "" : "");
	reply_end();
}

/* The resizable hash came in Linux 7.2, and most builds of libbpf have no name for it. */
enum { MAP_TYPE_RHASH = 35 };

static const char *map_type_name(enum bpf_map_type type)
{
	return (int)type == MAP_TYPE_RHASH ? "rhash" : libbpf_bpf_map_type_str(type) ?: "unknown";
}

static void reply_map(const struct bpf_map *map)
{
	reply_begin("declared_map");
	reply_text("name", bpf_map__name(map));
	reply_text("type", map_type_name(bpf_map__type(map)));
	reply_number("key_size", bpf_map__key_size(map));
	reply_number("value_size", bpf_map__value_size(map));
	reply_number("max_entries", bpf_map__max_entries(map));
	reply_number("flags", bpf_map__map_flags(map));
	reply_number("key_type", bpf_map__btf_key_type_id(map));
	reply_number("value_type", bpf_map__btf_value_type_id(map));
	reply_end();
}

/* inspect FILE. Lists the object's programs and maps, or says why libbpf cannot read it. */
COMMAND(inspect, 1)
{
	struct bpf_program *program;
	struct bpf_object *object = open_object(words[0], NULL, 0);
	struct bpf_map *map;

	if (!object) {
		reply_begin("unreadable");
		reply_text("version", libbpf_version_string());
		reply_text("libbpf", libbpf_log);
		reply_end();
		return;
	}
	bpf_object__for_each_program(program, object) {
		reply_begin("declared_program");
		reply_text("name", bpf_program__name(program));
		reply_text("type", libbpf_bpf_prog_type_str(bpf_program__type(program)) ?: "");
		reply_end();
	}
	bpf_object__for_each_map(map, object) {
		reply_map(map);
		/* libbpf names the template of a map's inner maps "NAME.inner". */
		if (bpf_map__inner_map(map))
			reply_map(bpf_map__inner_map(map));
	}
	bpf_object__close(object);
}
