# A CPU head and up to four GPU workers on AWS. From a clone, with the `cluster` extra, a bucket of
# your own, and iam:PassRole on the roles of both instance profiles:
#   ray up ray_cluster.yaml
#   ray exec ray_cluster.yaml '~/env/bin/bte run lbf_7x7 --address auto --lake s3://BUCKET/lake'
# It is checked against Ray's schema, and has never been launched. See docs/cluster.md.
cluster_name: bte
max_workers: 4
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 8}
    node_config:
      InstanceType: m6i.2xlarge
      ImageId: &image ami-00000000000000000 # Ubuntu 24.04, for its Python, with NVIDIA's driver.
      IamInstanceProfile: {Name: bte-head} # It starts instances, passes bte-worker's role, and uses the bucket.
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200}
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 4, GPU: 1}
    node_config:
      InstanceType: g5.xlarge
      ImageId: *image
      IamInstanceProfile: {Name: bte-worker} # It must use the bucket.
      BlockDeviceMappings: *disk
      InstanceMarketOptions: {MarketType: spot}

file_mounts:
  ~/bte: .
  # Make it with `ray get-auth-token --generate`.
  ~/.ray/auth_token: ~/.ray/auth_token
rsync_exclude: [.git, .venv, lake]
rsync_filter: [.gitignore]

# constraints.txt gives every node the same Ray and JAX.
setup_commands:
  - sudo apt-get update -q && sudo apt-get install -q -y python3-venv
  - python3 -m venv ~/env
  - cd ~/bte && ~/env/bin/pip install -c constraints.txt '.[cluster,cuda,s3]'
  - grep -q env/bin ~/.bashrc || sed -i '1i export PATH="$HOME/env/bin:$PATH"' ~/.bashrc
head_setup_commands: []
worker_setup_commands: []

# The dashboard stays on loopback: `ray dashboard ray_cluster.yaml` tunnels to it.
head_start_ray_commands:
  - ~/env/bin/ray stop
  - >-
    ulimit -n 65536; ~/env/bin/ray start --head --port=6379 --object-manager-port=8076
    --autoscaling-config=~/ray_bootstrap_config.yaml --dashboard-host=127.0.0.1
    --disable-usage-stats
worker_start_ray_commands:
  - ~/env/bin/ray stop
  - ulimit -n 65536; ~/env/bin/ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076
