#include "apps/troupe-serve/background.hpp"

#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>

namespace troupe::serve {

struct Background::Threads : boost::asio::thread_pool {
  using thread_pool::thread_pool;
};

Background::Background(size_t threads) : threads_(std::make_unique<Threads>(threads)) {}

Background::~Background() { threads_->join(); }

void Background::post(std::function<void()> job) {
  boost::asio::post(threads_->get_executor(), std::move(job));
}

}  // namespace troupe::serve
