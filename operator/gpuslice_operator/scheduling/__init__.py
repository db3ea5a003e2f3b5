"""Who gets room next. Start with `cycle`. No I/O."""
