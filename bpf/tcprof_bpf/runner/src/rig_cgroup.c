// SPDX-License-Identifier: MIT
/*
 * The rig's cgroup, the one part that outlives a SIGKILL. Its owner holds a lock on it, which the
 * kernel drops when the owner dies. So whoever can take the lock may remove the cgroup.
 */
#include <fcntl.h>
#include <fnmatch.h>
#include <ftw.h>
#include <limits.h>
#include <mntent.h>
#include <sched.h>
#include <sys/file.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include "rig_cgroup.h"
#include "support.h"

#define PREFIX "tcprof-rig-"

static char path[2 * PATH_MAX];
static int cgroup = -1;

/* Returns where cgroup v2 is mounted, or NULL. */
static const char *find_mount(void)
{
	FILE *mounts = setmntent("/proc/self/mounts", "re");
	struct mntent *entry = NULL;
	const char *folder;

	while (mounts && (entry = getmntent(mounts)) && strcmp(entry->mnt_type, "cgroup2"))
		;
	folder = entry ? strdup(entry->mnt_dir) : NULL;
	if (mounts)
		endmntent(mounts);
	return folder;
}

static int sweep_one(const char *name, const struct stat *status, int kind, struct FTW *walk)
{
	int fd;

	(void)status;
	if (kind != FTW_DP || fnmatch(PREFIX "??????", name + walk->base, 0))
		return 0;
	fd = open(name, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return 0;
	if (!flock(fd, LOCK_EX | LOCK_NB))
		rmdir(name);
	close(fd);
	return 0;
}

static void sweep_below(const char *root)
{
	nftw(root, sweep_one, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

void sweep_cgroups(void)
{
	const char *root = find_mount();

	if (root)
		sweep_below(root);
}

/* Mounts cgroup v2 where only this process and its children see it. */
static const char *mount_privately(void)
{
	const char *root = "/sys/fs/cgroup";

	if (unshare(CLONE_NEWNS) || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) ||
	    mount("none", root, "cgroup2", 0, NULL))
		fail("cannot mount cgroup v2");
	sweep_below(root);
	return root;
}

static void find_own_cgroup(char *own, size_t capacity)
{
	FILE *file = fopen("/proc/self/cgroup", "re");
	char line[PATH_MAX];

	*own = 0;
	while (file && fgets(line, sizeof(line), file))
		if (!strncmp(line, "0::", 3))
			snprintf(own, capacity, "%.*s", (int)strcspn(line + 3, "\n"), line + 3);
	if (file)
		fclose(file);
}

int rig_cgroup(void)
{
	char own[PATH_MAX];
	const char *root;

	if (cgroup >= 0)
		return cgroup;
	root = find_mount() ?: mount_privately();
	/* Below the runner's own, so that the client has the same limits with every filter. */
	find_own_cgroup(own, sizeof(own));
	/* Another run's sweep may take a new cgroup before it is locked. */
	for (int attempt = 0; attempt < 100; attempt++) {
		snprintf(path, sizeof(path), "%s%s/" PREFIX "XXXXXX", root, own);
		if (!mkdtemp(path))
			break;
		cgroup = open(path, O_RDONLY | O_CLOEXEC);
		if (cgroup >= 0 && !flock(cgroup, LOCK_EX) && !access(path, F_OK))
			return cgroup;
		close(cgroup);
	}
	*path = 0;
	fail("cannot make a cgroup below %s%s", root, own);
}

void join_cgroup(void)
{
	int procs;

	if (cgroup < 0)
		return;
	procs = openat(cgroup, "cgroup.procs", O_WRONLY);
	if (procs < 0 || write(procs, "0", 1) != 1)
		fail("cannot join the cgroup %s", path);
	close(procs);
}

void remove_cgroup(void)
{
	if (*path)
		rmdir(path);
}
