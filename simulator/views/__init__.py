"""Outcomes for people and for programs: text, JSON, HTML and packet captures."""
