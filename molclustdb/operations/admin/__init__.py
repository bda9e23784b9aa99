"""Operations that administer the database, its schedules and its stored objects."""
