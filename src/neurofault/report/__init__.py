"""What people and CI systems read: HTML, figures, JUnit and Markdown."""
