"""Everything that speaks to kubelet, or reads its files."""
