"""`gpuslice usage`: what is held and used now, from the cluster; and over a period, from Prometheus."""
