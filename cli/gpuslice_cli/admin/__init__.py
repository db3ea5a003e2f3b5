"""The commands that look at a cluster, or take gpuslice out of it: top, why, doctor and uninstall."""
