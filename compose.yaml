# docker compose run --rm steadyclaw init
# docker compose up --detach
services:
  steadyclaw:
    build: .
    restart: unless-stopped
    # A node is known by its host's name, which would otherwise change with each container.
    hostname: steadyclaw
    # For the variables that the config names, and TZ.
    env_file:
      - path: .env
        required: false
    # All of the container's addresses, and of the host's only the loopback.
    environment:
      STEADYCLAW_LISTEN: 0.0.0.0:7878
    ports:
      - 127.0.0.1:7878:7878
    volumes:
      - home:/data
    # The shell's sandbox needs no privilege.
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 15s
    logging:
      driver: local

volumes:
  home:
