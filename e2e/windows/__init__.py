"""The daemon on Windows' Python under Wine, with a stand-in for HNS."""
