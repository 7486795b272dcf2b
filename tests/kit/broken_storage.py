"""Providers whose forks, snapshots' labels or volumes have one flaw."""

import os
from pathlib import Path

from sandplug.provider import SupportsSnapshotLabels
from tests.kit.broken import Native, Sound, breaks, declaring

COPY = "a_fork_is_a_copy_that_goes_its_own_way"
VOLUME = "a_volume_outlives_its_sandbox_and_is_found_by_name"


@breaks(COPY, "No such file")
class ForksNothing(Sound):
    capabilities = declaring(native_fork=True)

    def fork(self, sandbox_id, launch):
        return self.create(launch)


@breaks("a_fork_leaves_no_sandbox_and_no_snapshot", "snapshot is deleted", patience=0.5)
class KeepsTheSnapshotOfAFork(Sound):
    capabilities = declaring(native_fork=False)

    def delete_snapshot(self, snapshot_id):
        pass


@breaks("a_snapshots_labels_come_back_or_are_refused", "assert {} ==")
class DropsSnapshotLabels(Native, SupportsSnapshotLabels):
    def labelled_snapshot(self, labels):
        return super().labelled_snapshot({})


class FoldersAsVolumes(Sound):
    capabilities = declaring(options=Sound.capabilities.options | {"volumes"})

    def create(self, launch):
        mounts = []
        for path, name in self.options.volumes.items():
            folder = Path(os.environ["SANDPLUG_STATE_DIR"], self.name, self.folder(name, launch))
            folder.mkdir(parents=True, exist_ok=True)
            folder.chmod(0o777)
            mounts.append(f"{folder}:{path}:rw")
        self.options = self.options_model(ttl=self.options.ttl, mounts=mounts)
        return super().create(launch)


@breaks(VOLUME, "finds the file", patience=0.5)
class StartsEachVolumeEmpty(FoldersAsVolumes):
    def folder(self, name, launch):
        return f"{launch.mark}-{name}"


@breaks(VOLUME, "the volumes are one")
class IgnoresAVolumesName(FoldersAsVolumes):
    def folder(self, name, launch):
        return "all"
