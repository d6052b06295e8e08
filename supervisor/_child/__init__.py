"""What runs outside the supervisor. Every child pays for each import here, so keep them light."""
