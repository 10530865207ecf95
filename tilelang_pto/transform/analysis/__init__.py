"""Facts about region IR. Nothing here changes it."""
