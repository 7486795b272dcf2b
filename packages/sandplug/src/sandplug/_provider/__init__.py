"""What a provider implements. `sandplug.provider` publishes these names."""
